"""A real Alembic migrates a SQLite database beside a running sidecar."""

import contextlib
import json
import re
import sqlite3
import subprocess
import sys
import tempfile
import unittest
import urllib.request
from pathlib import Path

from demo import SEAWALL, Demo, free_ports, process, wait_until_ready

ENV = """
import sqlalchemy as sa
from alembic import context

models = sa.MetaData()
sa.Table("goods", models, sa.Column("id", sa.Integer, primary_key=True), sa.Column("name", sa.Text), {columns})
with sa.create_engine("sqlite:///app.db").begin() as connection:
    context.configure(connection=connection, target_metadata=models, render_as_batch=True, {options})
    context.run_migrations()
"""
PRICE = 'sa.Column("price", sa.Integer)'


class Alembic(unittest.TestCase):
    def setUp(self):
        self.stack = contextlib.ExitStack()
        self.addCleanup(self.stack.close)
        self.folder = Path(self.stack.enter_context(tempfile.TemporaryDirectory(prefix="seawall-alembic-")))
        self.run_program(sys.executable, "-m", "alembic", "init", "migrations")
        self.migrate()
        self.write("insert into goods (id, name) values (1, 'hat')")

    def run_program(self, *command, env=None):
        ended = subprocess.run(command, cwd=self.folder, env=env, capture_output=True, text=True, check=False)
        self.assertEqual(ended.returncode, 0, ended.stdout + ended.stderr)
        return ended.stdout

    def seawall(self, *words):
        return self.run_program(SEAWALL, *words, "--database-url", "sqlite://app.db", "--table", "goods", env={})

    def migrate(self, columns="", options=""):
        (self.folder / "migrations/env.py").write_text(ENV.format(columns=columns, options=options))
        self.run_program(sys.executable, "-m", "alembic", "revision", "--autogenerate")
        self.run_program(sys.executable, "-m", "alembic", "upgrade", "head")

    def write(self, sql):
        with contextlib.closing(sqlite3.connect(self.folder / "app.db", isolation_level=None)) as application:
            application.execute(sql)

    def serve(self):
        reads, admin = (f"127.0.0.1:{port}" for port in free_ports(2))
        command = [SEAWALL, "serve", "--database-url", "sqlite://app.db", "--table", "goods"]
        command += ["--listen", reads, "--admin-listen", admin]
        sidecar = self.stack.enter_context(process(command, cwd=self.folder, env={"RUST_LOG": "error"}))
        self.sidecar = Demo(self.folder, f"http://{reads}", f"http://{admin}", "")
        wait_until_ready(self.sidecar, sidecar)

    def read(self):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        request = urllib.request.Request(f"{self.sidecar.reads}/v1/goods/1", headers={"Cache-Control": "no-cache"})
        with direct.open(request, timeout=10) as response:
            return json.load(response)

    def assert_prices_can_be_written_and_read(self):
        self.write("update goods set price = 5")
        self.assertEqual(self.read(), {"id": 1, "name": "hat", "price": 5})

    def test_with_nothing_installed_migrations_need_no_change(self):
        self.serve()
        for mode in ["delete", "wal"]:
            with self.subTest(mode):
                self.write(f"pragma journal_mode = {mode}")
                self.assertEqual(self.read(), {"id": 1, "name": "hat"})
                self.migrate(PRICE)
                self.assert_prices_can_be_written_and_read()
                # To drop a column, Alembic builds the table anew.
                self.migrate()
                self.assertEqual(self.read(), {"id": 1, "name": "hat"})
        for script in self.folder.glob("migrations/versions/*.py"):
            self.assertNotIn("seawall", script.read_text())

    def test_the_option_that_install_prints_keeps_the_log(self):
        option = re.search("`(include_name=.*?)`", self.seawall("feed", "install"))
        self.serve()
        self.migrate(PRICE, option[1])
        self.assert_prices_can_be_written_and_read()
        self.assertIn("Followed by key: 1.", self.seawall("check"))

    def test_without_that_option_check_sees_the_harm_and_install_repairs_it(self):
        self.seawall("feed", "install")
        self.serve()
        self.migrate(PRICE)
        with self.assertRaisesRegex(sqlite3.OperationalError, "seawall_log"):
            self.write("update goods set price = 5")
        self.assertIn("writes to goods are failing", self.seawall("check"))
        self.seawall("feed", "install")
        self.assert_prices_can_be_written_and_read()
