"""redis-py, and the manual's recipes, against a sidecar. Arguments: its RESP port, and the database's URL."""

import asyncio
import random
import sys
import threading
import time
import unittest
from decimal import Decimal

import over_http
import over_redis
import psycopg
import redis
from redis.cache import CacheConfig, TrackingMode

PORT, DATABASE = int(sys.argv[1]), sys.argv[2]
PRICE = Decimal("12345678901234567890.10")


def client(**options):
    return redis.Redis("127.0.0.1", PORT, decode_responses=True, **options)


class Checks(unittest.TestCase):
    def test_the_recipes(self):
        for read in [over_http.read, lambda name, key: over_redis.read(f"{name}:{key}")]:
            self.assertEqual(read("prices", "a b/c")["price"], PRICE)
            self.assertIsNone(read("prices", "none"))
            self.assertRaisesRegex(Exception, "not among the tables", read, "nothing", 1)
            self.assertEqual(read("paused", 1), {"name": "spare"})

    def test_commands_in_both_protocols(self):
        for protocol in [2, 3]:
            cache = client(protocol=protocol, client_name="shop", health_check_interval=1)
            row = cache.get("goods:1")
            self.assertEqual(cache.mget("goods:1", "goods:0"), [row, None])
            for is_transaction in [False, True]:
                pipeline = cache.pipeline(transaction=is_transaction)
                replies = pipeline.get("goods:1").exists("goods:1").delete("goods:1").execute()
                self.assertEqual(replies, [row, 1, 1])
            self.assertGreater(cache.ttl("goods:1"), 0)
            self.assertTrue(cache.ping())
            self.assertEqual(cache.info()["server_name"], "seawall")
            self.assertEqual(cache.command()["mget"]["arity"], -2)
            self.assertRaisesRegex(redis.ResponseError, "read-only", cache.set, "goods:1", "x")

    def test_asyncio(self):
        async def read():
            async with redis.asyncio.Redis(host="127.0.0.1", port=PORT) as cache:
                return await asyncio.gather(*(cache.exists(f"goods:{id}") for id in range(3)))

        self.assertEqual(asyncio.run(read()), [0, 1, 1])

    def test_a_cache_is_used_and_del_shows_a_write_at_once(self):
        for mode in TrackingMode:
            config = CacheConfig(tracking_mode=mode, cache_predicate=lambda command, keys: True)
            cache = client(protocol=3, cache_config=config)
            with psycopg.connect(DATABASE, autocommit=True) as database:
                for turn in range(20):
                    database.execute("update goods set name = %s where id = 2", [f"{mode} {turn}"])
                    cache.delete("goods:2")
                    self.assertIn(f'"{mode} {turn}"', cache.get("goods:2"))
            cache.get("goods:1")
            self.assertGreater(cache.get_cache().size, 0)

    def test_no_old_value_is_left_once_writes_stop(self):
        keys = [f"goods:{id}" for id in range(10, 20)]
        caches = [client(protocol=3, cache_config=CacheConfig()) for _ in range(3)]
        is_done = threading.Event()

        def read(cache):
            while not is_done.is_set():
                cache.get(random.choice(keys))

        readers = [threading.Thread(target=read, args=[cache]) for cache in caches]
        for reader in readers:
            reader.start()
        with psycopg.connect(DATABASE, autocommit=True) as database:
            for turn in range(150):
                database.execute("update goods set name = %s where id = %s", [str(turn), 10 + turn % 10])
        is_done.set()
        for reader in readers:
            reader.join()
        current = client(db=1).mget(keys)
        deadline = time.monotonic() + 20
        while any([cache.get(key) for key in keys] != current for cache in caches):
            self.assertLess(time.monotonic(), deadline)


unittest.main(argv=sys.argv[:1])
