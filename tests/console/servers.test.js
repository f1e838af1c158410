// The console in front of real servers, which stop and come back.

import assert from "node:assert/strict";
import { test } from "node:test";

import { answer, moveSwitch, open, press, shows } from "./scenario.js";
import { mariadb, postgres, redis } from "./servers.js";

const PATIENT = { timeout: 180_000 };

for (const [name, start] of Object.entries({ PostgreSQL: postgres, MariaDB: mariadb })) {
  test(`${name} is warmed and looked into, and its outage is plain to see`, PATIENT, async (context) => {
    const database = await start(context);
    const { page, sidecar, faults } = await open(context, { url: database.url });
    await shows(page, "#table-rows tr", /^goods.*liveby key/);
    await page.locator("#warmup-table").selectOption("goods");
    await page.locator("#warmup-ids").fill("5\n6");
    await page.getByRole("button", { name: "Start" }).click();
    await shows(page, "#jobs li", "goods: done, 2 rows");
    await page.locator("#lookup-key input").fill("5");
    await press(page, "Enter");
    await shows(page, "#row dd", "Linen dress no. 5");

    await database.stop();
    for (const id of [11, 12, 13, 14]) assert.equal((await sidecar.read(`goods/${id}`)).status, 503);
    await shows(page, "#verdict", /error\s+the breaker is open/);
    await shows(page, "#summary", "the breaker is open");
    await page.locator("#warmup-ids").fill("7");
    await page.getByRole("button", { name: "Start" }).click();
    await shows(page, "#jobs li", "goods: paused: the database is not answering");

    await database.start();
    page.setDefaultTimeout(60_000);
    await shows(page, "#jobs li", "goods: done, 1 row");
    await shows(page, "#level", "normal");
    assert.deepEqual(faults, []);
  });
}

test("orders reach a fleet of two, and say so when they don't", PATIENT, async (context) => {
  const database = await postgres(context);
  const tier = await redis(context);
  const member = { url: database.url, settings: `shared.url = "${tier.url}"\nwarm.after_flush = false` };
  const { page, faults } = await open(context, member);
  const other = await open(context, member);
  await shows(page, "#summary", /connected2 sidecars/);

  await other.sidecar.read("goods/5");
  await shows(other.page, "#summary", "1 row held");
  await page.getByRole("button", { name: "Drop all rows" }).click();
  await shows(page, "#confirm", "every sidecar of the fleet");
  await answer(page, "Drop");
  await shows(page, "#drop-table-result", "It reached the whole fleet.");
  await shows(other.page, "#summary", "0 rows held");

  await moveSwitch(page, "cache_only");
  await shows(page, "#degrade-result", "It reached the whole fleet.");
  await shows(other.page, "#positions", "All tables are on cache_only.");

  await tier.stop();
  await shows(page, "#summary", "Shared tierlost");
  await moveSwitch(page, "auto");
  await shows(page, "#degrade-result", "It reached this sidecar only.");
  assert.deepEqual([...faults, ...other.faults], []);
});
