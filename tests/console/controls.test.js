// The orders that an operator gives, and what is said of them afterwards.

import assert from "node:assert/strict";

import { answer, moveSwitch, press, scenario, shows, twoPolls } from "./scenario.js";

/** @import { Page } from "playwright-core" */

/** @type {(page: Page, table: string, ids?: string) => Promise<void>} */
async function warm(page, table, ids = "") {
  await page.locator("#warmup-table").selectOption(table);
  await page.locator("#warmup-ids").fill(ids);
  await page.getByRole("button", { name: "Start" }).click();
}

scenario("Enter on a radio button moves nothing until it is confirmed", {}, async (page, sidecar) => {
  await page.locator("[value=cache_only]").check();
  for (const refusal of ["Enter", "Escape"]) {
    await press(page, "Enter");
    await shows(page, "#confirm", "Move all tables to cache_only?");
    await press(page, refusal);
    await shows(page, "#degrade-result", "The switch was not moved.");
    assert.equal((await sidecar.status()).switch.mode, "auto");
  }
});

scenario("an expiry doesn't carry over to the move back to auto", {}, async (page, sidecar) => {
  const expiry = page.getByLabel("Expires");
  await expiry.selectOption("1h");
  await moveSwitch(page, "limited");
  assert((await sidecar.status()).switch.expires_at_ms);
  assert.equal(await expiry.inputValue(), "");

  await expiry.selectOption("1h");
  await moveSwitch(page, "auto");
  assert.equal((await sidecar.status()).switch.expires_at_ms, null);
});

scenario("a result is dated, and goes when its fields change or it grows old", {}, async (page, sidecar) => {
  await sidecar.read("goods/1");
  const id = page.locator("#lookup-key input");
  await id.fill("1");
  await press(page, "Enter");
  await shows(page, "#lookup-result", /^\d\d:\d\d:\d\d · goods\/1 is fresh/);
  await id.fill("2");
  assert.deepEqual(await page.locator("#lookup-result, #row").allTextContents(), ["", ""]);

  await page.clock.install();
  await moveSwitch(page, "limited");
  await page.clock.fastForward(21_000);
  assert.equal(await page.locator("#degrade-result").textContent(), "");
});

scenario("the text null doesn't look like NULL", {}, async (page) => {
  const form = page.getByRole("form", { name: "Cached key" });
  await form.getByLabel("Table").selectOption("notes");
  await form.getByLabel("owner").fill("1");
  await form.getByLabel("slug").fill("null");
  await press(page, "Enter");
  await shows(page, "#row dd", "7");
  const seen = await page.locator("#row dd").evaluateAll((values) =>
    values.map((value) => [value.textContent, getComputedStyle(value, "::before").content !== "none"]),
  );
  assert.deepEqual(seen, [["1", false], ["null", true], ["NULL", false], ["7", false]]);
});

scenario("a list of ids is warmed, and a bad one is named by its line", { expected: /status of 400/ }, async (page, sidecar) => {
  await warm(page, "", "5");
  await shows(page, "#warmup-result", "Choose the table");
  await warm(page, "goods", "5\n\nseven");
  await shows(page, "#warmup-result", "Line 3: Not a key of this table");
  await warm(page, "goods", "5\n\n 6 \n7\n");
  await shows(page, "#jobs li", "goods: done, 3 rows");
  assert.match((await sidecar.read("goods/6")).headers.get("cache-status") ?? "", /hit/);

  await warm(page, "notes", "9007199254740993, a/b %?#\n1\tnull");
  await shows(page, "#jobs li", "notes: done, 2 rows");
});

scenario("a table is dropped only once that is confirmed", { settings: "warm.after_flush = false" }, async (page, sidecar) => {
  await page.locator("#drop-table-name").selectOption("notes");
  const drop = page.getByRole("button", { name: "Drop all rows" });
  await drop.dblclick();
  await shows(page, "#confirm", "Drop every cached row of notes?");
  await answer(page, "Cancel");
  await shows(page, "#drop-table-result", "Nothing was dropped.");
  assert.doesNotMatch((await sidecar.read("notes/1/null")).headers.get("cache-status") ?? "", /fwd/);

  await drop.click();
  await answer(page, "Drop");
  await shows(page, "#drop-table-result", "Dropped 3 rows of notes here.");
  assert.match((await sidecar.read("notes/1/null")).headers.get("cache-status") ?? "", /fwd/);
});

scenario("a double click and a hasty Enter start one warm-up", {}, async (page, sidecar) => {
  const before = (await sidecar.status()).warmups.length;
  await page.getByRole("button", { name: "Start" }).dblclick({ delay: 120 });
  await press(page, "Enter");
  await twoPolls(page);
  assert.equal((await sidecar.status()).warmups.length, before + 1);
});

scenario("a warm-up that the switch pauses says so, to the end", { settings: 'warm.deadline = "5s"' }, async (page) => {
  await moveSwitch(page, "cache_only");
  await warm(page, "notes");
  await shows(page, "#jobs li", "notes: paused: the degrade switch is on cache_only");
  await shows(page, "#jobs li", /notes: failed.*still paused at warm.deadline: the degrade switch is on cache_only/);

  await warm(page, "notes");
  await shows(page, "#jobs li", "notes: paused");
  await moveSwitch(page, "auto");
  await shows(page, "#jobs li", "notes: done, 3 rows");
});

scenario("a start from a snapshot counts the snapshot's rows", { expected: /net::ERR_/ }, async (page, sidecar) => {
  await shows(page, "#jobs li", "all tables: done, 3 rows");
  await sidecar.kill("SIGTERM");
  await sidecar.start();
  await shows(page, "#jobs li", "all tables: done, 3 rows from the snapshot");
});
