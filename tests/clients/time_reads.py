"""What a read costs a Python application, parsing included. `benches/run applications` runs it."""

import json
import random
import statistics
import sys
import time
from http.client import HTTPConnection

import psycopg
import redis
from redis.cache import CacheConfig

setting = json.loads(sys.argv[1])
ids = list(range(1, setting["films"] + 1))
random.shuffle(ids)


def by_redis(url, name, **options):
    client = redis.Redis.from_url(url, protocol=3, decode_responses=True, **{"single_connection_client": True, **options})
    return lambda id: json.loads(client.get(f"{name}:{id}"))


def by_http(name):
    connection = HTTPConnection(setting["http"].removeprefix("http://"))

    def read(id):
        connection.request("GET", f"/v1/{name}/{id}")
        return json.loads(connection.getresponse().read())

    return read


def by_query(query):
    cursor = psycopg.connect(setting["database"], autocommit=True).cursor()
    query = query.replace(":id", "%s")
    return lambda id: cursor.execute(query, [id], prepare=True).fetchone()[0]


def time_all(read):
    wall, cpu = time.perf_counter(), time.process_time()
    for id in ids:
        read(id)
    return [(time.perf_counter() - wall) * 1e6 / len(ids), (time.process_time() - cpu) * 1e6 / len(ids)]


def lags():
    read = by_redis(setting["seawall"], "film_page", cache_config=CacheConfig())
    with psycopg.connect(setting["writer"], autocommit=True) as writer:
        for turn in range(400):
            read(1)
            time.sleep(random.uniform(0, 0.02))
            writer.execute("update film set length = %s where film_id = 1", [turn])
            committed = time.perf_counter()
            while read(1)["length"] != turn:
                time.sleep(0.0002)
            yield (time.perf_counter() - committed) * 1e3
        writer.execute("update film set length = 61 where film_id = 1")


print("\n### From Python\n\n| Read | Time, µs | The application's CPU, µs |\n| --- | ---: | ---: |")
for what, name, query in [
    ("A row", "film", "SELECT row_to_json(f) FROM film f WHERE film_id = :id"),
    ("A page", "film_page", setting["query"]),
]:
    reads = {
        "redis-py": by_redis(setting["seawall"], name),
        "redis-py, from Redis": by_redis(setting["redis"], name),
        "redis-py with its cache": by_redis(setting["seawall"], name, cache_config=CacheConfig()),
        "redis-py with its cache and a pool": by_redis(
            setting["seawall"], name, cache_config=CacheConfig(), single_connection_client=False
        ),
        "http.client": by_http(name),
        "psycopg, a prepared query": by_query(query),
    }
    assert all(read(7) == reads["redis-py"](7) for read in reads.values())
    turns = [[time_all(read) for read in reads.values()] for _ in range(1 + 4 * setting["rounds"])][1:]
    for client, times in zip(reads, zip(*turns)):
        wall, cpu = (statistics.median(figures) for figures in zip(*times))
        print(f"| {what}: {client} | {wall:.1f} | {cpu:.1f} |")
percentiles = statistics.quantiles(lags(), n=100)
print(f"\nFrom a commit to a page in redis-py's cache: p50 {percentiles[49]:.1f} ms, p99 {percentiles[98]:.1f} ms")
