#!/usr/bin/env python3
"""A sidecar on SQLite with nothing installed: its hit ratio beside commits, and whether it is ever
in the way of the application's last close.

    benches/sqlite_commits.py target/release/seawall
"""

import contextlib
import http.client
import itertools
import multiprocessing
import os
import random
import socket
import sqlite3
import subprocess
import sys
import tempfile
import time

READS_A_SECOND = 2000
WARM_SECONDS, SECONDS = 5, 8
CLOSES = 300


def connect(file):
    connection = sqlite3.connect(file, isolation_level=None)
    connection.execute("pragma synchronous = off")
    return contextlib.closing(connection)


def paced(rate, seconds):
    began = time.monotonic()
    for n in itertools.count():
        time.sleep(max(0, began + n / rate - time.monotonic()))
        if time.monotonic() > began + seconds:
            return
        yield n


def cpu_seconds(pid):
    with open(f"/proc/{pid}/stat") as stat:
        return sum(map(int, stat.read().split()[13:15])) / os.sysconf("SC_CLK_TCK")


@contextlib.contextmanager
def sidecar(rows, mode):
    with tempfile.TemporaryDirectory() as folder:
        file = f"{folder}/app.db"
        with connect(file) as db:
            db.executescript(f"""
                pragma journal_mode = {mode};
                create table goods (id integer primary key, name text, stock integer);
                with n (id) as (select 1 union all select id + 1 from n where id < {rows})
                insert into goods select id, hex(randomblob(40)), 0 from n""")
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        command = [os.path.abspath(sys.argv[1]), "serve", "--database-url", f"sqlite://{file}", "--table", "goods"]
        command += ["--listen", f"127.0.0.1:{port}", "--admin-listen", "127.0.0.1:0"]
        with subprocess.Popen(command, cwd=folder, env={"RUST_LOG": "error"}, stdout=subprocess.DEVNULL) as child:
            try:
                time.sleep(2)
                yield file, port, child.pid
            finally:
                child.kill()


def write(file, rows, rate):
    with connect(file) as db:
        for _ in paced(rate, WARM_SECONDS + SECONDS):
            db.execute("update goods set stock = stock + 1 where id = ?", [random.randint(1, rows)])


def read(port, rows, seconds):
    """Zipf reads, with an exponent of 0.99. Gives the number of hits and of reads."""
    ids = list(range(1, rows + 1))
    random.Random(1).shuffle(ids)
    weights = list(itertools.accumulate(rank**-0.99 for rank in range(1, rows + 1)))
    client = http.client.HTTPConnection("127.0.0.1", port)
    hits = reads = 0
    for _ in paced(READS_A_SECOND, seconds):
        client.request("GET", f"/v1/goods/{random.choices(ids, cum_weights=weights)[0]}")
        answer = client.getresponse()
        assert answer.status == 200, answer.read()
        answer.read()
        hits += "hit" in answer.headers["Cache-Status"]
        reads += 1
    return hits, reads


def hit_ratio(rows, mode, rate):
    with sidecar(rows, mode) as (file, port, pid):
        writer = multiprocessing.Process(target=write, args=(file, rows, rate))
        writer.start()
        read(port, rows, WARM_SECONDS)
        cpu = cpu_seconds(pid)
        hits, reads = read(port, rows, SECONDS)
        cpu = (cpu_seconds(pid) - cpu) / SECONDS
        writer.join()
    print(f"{rows} rows, {mode}, {rate} commits/s: {hits / reads:.0%} hits of {reads // SECONDS} reads/s, {cpu:.2f} cores")


def closes():
    with sidecar(100_000, "wal") as (file, port, _):
        reader = multiprocessing.Process(target=read, args=(port, 100_000, 60))
        reader.start()
        time.sleep(1)
        left = left_later = 0
        for _ in range(CLOSES):
            with connect(file) as db:
                db.execute("update goods set stock = stock + 1 where id = 1")
                time.sleep(random.uniform(0, 0.04))
            left += os.path.exists(f"{file}-wal")
            time.sleep(0.03)
            left_later += os.path.exists(f"{file}-wal")
        reader.kill()
    print(f"{CLOSES} closes beside reads: a WAL was left by {left}, and still there 30 ms later after {left_later}")


if __name__ == "__main__":
    for rows, mode in [(1000, "wal"), (100_000, "wal"), (100_000, "delete")]:
        for rate in [50, 500]:
            hit_ratio(rows, mode, rate)
    closes()
