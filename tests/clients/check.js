// node-redis, ioredis and the manual's recipes, against a sidecar.
// Arguments: its RESP port, the database's URL, and the recipes' folder.
import assert from "node:assert/strict";
import { setImmediate } from "node:timers/promises";

import Redis from "ioredis";
import pg from "pg";
import { createClient } from "redis";

const [port, databaseUrl, recipes] = process.argv.slice(2);
const open = (options) => createClient({ url: `redis://127.0.0.1:${port}`, ...options }).connect();
const database = new pg.Client(databaseUrl);
await database.connect();

const overRedis = await import(`${recipes}/over-redis.mjs`);
const overHttp = await import(`${recipes}/over-http.mjs`);
for (const read of [overHttp.read, (name, key) => overRedis.read(`${name}:${key}`)]) {
  assert.equal((await read("quoted_prices", "a b/c")).price, "12345678901234567890.10");
  assert.equal(await read("prices", "none"), null);
  await assert.rejects(read("nothing", 1), /not among the tables/);
  assert.deepEqual(await read("paused", 1), { name: "spare" });
}

for (const RESP of [2, 3]) {
  const client = await open({ RESP, name: "shop" });
  const row = await client.get("goods:1");
  assert.equal(JSON.parse(row).name, "item 1");
  assert.deepEqual(await client.mGet(["goods:1", "goods:0"]), [row, null]);
  assert.deepEqual(await client.multi().get("goods:1").exists("goods:0").exec(), [row, 0]);
  await assert.rejects(client.set("goods:1", "x"), /read-only/);

  const io = new Redis({ port: Number(port), host: "127.0.0.1", protocol: RESP, db: 1, enableAutoPipelining: true });
  assert.deepEqual(await Promise.all([io.get("goods:1"), io.get("goods:0")]), [row, null]);
  assert.deepEqual(await io.multi().get("goods:1").del("goods:1").exec(), [
    [null, row],
    [null, 1],
  ]);
  assert.equal(await io.quit(), "OK");
}

for (const trackingMode of ["plain", "optin", "optout"]) {
  const client = await open({ RESP: 3, clientSideCache: { trackingMode, cacheable: () => true } });
  for (let turn = 0; turn < 20; turn++) {
    await database.query("update goods set name = $1 where id = 2", [`${trackingMode} ${turn}`]);
    await client.del("goods:2");
    assert.equal(JSON.parse(await client.get("goods:2")).name, `${trackingMode} ${turn}`);
    await client.get("goods:1");
  }
  assert.ok(client.clientSideCache.stats().hitCount > 0, trackingMode);
}

const strict = await open({ RESP: 3, database: 1, clientSideCache: {} });
for (let turn = 0; turn < 20; turn++) {
  await database.query("update goods set name = $1 where id = 2", [`strict ${turn}`]);
  assert.equal(JSON.parse(await strict.get("goods:2")).name, `strict ${turn}`);
}

// No old value is left once writes stop.
const keys = Array.from({ length: 10 }, (_, n) => `goods:${10 + n}`);
const clients = await Promise.all([1, 2, 3].map(() => open({ RESP: 3, clientSideCache: {} })));
const readAll = async (client) => {
  await setImmediate();
  return (await Promise.all(keys.map((key) => client.get(key)))).join();
};
let isDone = false;
const readers = clients.map(async (client) => {
  while (!isDone) await readAll(client);
});
for (let turn = 0; turn < 300; turn++) {
  await database.query("update goods set name = $1 where id = $2", [`${turn}`, 10 + (turn % 10)]);
}
isDone = true;
await Promise.all(readers);
const current = await readAll(strict);
const deadline = Date.now() + 20_000;
for (const client of clients) {
  while ((await readAll(client)) !== current) assert.ok(Date.now() < deadline, "an old value is left");
}
process.exit(0);
