// What a read costs a Node application, parsing included. `benches/run applications` runs it.
import assert from "node:assert/strict";
import { setImmediate, setTimeout } from "node:timers/promises";

import Redis from "ioredis";
import pg from "pg";
import { createClient } from "redis";
import { Client } from "undici";

const setting = JSON.parse(process.argv[2]);
const ids = Array.from({ length: setting.films }, (_, n) => 1 + ((n * 7919) % setting.films));
const percentile = (values, share) => values.toSorted((a, b) => a - b)[Math.floor(values.length * share)];

const byRedis = (client, name) => async (id) => JSON.parse(await client.get(`${name}:${id}`));
const nodeRedis = (url, options) => createClient({ url, RESP: 3, ...options }).connect();

function byHttp(name) {
  const client = new Client(setting.http);
  return async (id) => (await client.request({ method: "GET", path: `/v1/${name}/${id}` })).body.json();
}

async function connect(url) {
  const client = new pg.Client(url);
  await client.connect();
  return client;
}

function byQuery(client, query) {
  const text = query.replace(":id", "$1");
  return async (id) => (await client.query({ name: "read", text, values: [id], rowMode: "array" })).rows[0][0];
}

async function timeAll(read) {
  const [wall, cpu] = [performance.now(), process.cpuUsage()];
  for (const id of ids) await read(id);
  const { user, system } = process.cpuUsage(cpu);
  return [((performance.now() - wall) * 1e3) / ids.length, (user + system) / ids.length];
}

console.log("\n### From Node\n\n| Read | Time, µs | The application's CPU, µs |\n| --- | ---: | ---: |");
for (const [what, name, query] of [
  ["A row", "film", "SELECT row_to_json(f) FROM film f WHERE film_id = :id"],
  ["A page", "film_page", setting.query],
]) {
  const reads = Object.entries({
    "node-redis": byRedis(await nodeRedis(setting.seawall), name),
    "node-redis, from Redis": byRedis(await nodeRedis(setting.redis), name),
    "node-redis with its cache": byRedis(await nodeRedis(setting.seawall, { clientSideCache: {} }), name),
    ioredis: byRedis(new Redis(setting.seawall), name),
    "ioredis, from Redis": byRedis(new Redis(setting.redis), name),
    undici: byHttp(name),
    "pg, a prepared query": byQuery(await connect(setting.database), query),
  });
  for (const [, read] of reads) assert.deepEqual(await read(7), await reads[0][1](7));
  const times = reads.map(() => []);
  for (let turn = -5; turn < 4 * setting.rounds; turn++) {
    for (const [place, [, read]] of reads.entries()) {
      const time = await timeAll(read);
      if (turn >= 0) times[place].push(time);
    }
  }
  for (const [place, [client]] of reads.entries()) {
    const median = (figure) => percentile(times[place].map((time) => time[figure]), 0.5).toFixed(1);
    console.log(`| ${what}: ${client} | ${median(0)} | ${median(1)} |`);
  }
}

const read = byRedis(await nodeRedis(setting.seawall, { clientSideCache: {} }), "film_page");
const writer = await connect(setting.writer);
const lags = [];
for (let turn = 0; turn < 400; turn++) {
  await read(1);
  await setTimeout(Math.random() * 20);
  await writer.query("update film set length = $1 where film_id = 1", [turn]);
  const committed = performance.now();
  while ((await read(1)).length !== turn) await setImmediate();
  lags.push(performance.now() - committed);
}
const [p50, p99] = [0.5, 0.99].map((share) => percentile(lags, share).toFixed(1));
console.log(`\nFrom a commit to a page in node-redis's cache: p50 ${p50} ms, p99 ${p99} ms`);
process.exit(0);
