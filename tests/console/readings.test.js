// What the page shows without being asked.

import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import axe from "axe-core";

import { alterStatus, press, scenario, shows, twoPolls } from "./scenario.js";

/** @import { Page } from "playwright-core" */
/** @import { Status } from "../../src/serve/admin/console/types.js" */
/** @import { Sidecar } from "./sidecar.js" */

/**
 * Twenty reads a second, of which one in ten misses.
 * @param {Sidecar} sidecar
 * @param {number} seconds
 */
async function trickle(sidecar, seconds) {
  for (let read = 0; read < 20 * seconds; read += 1) {
    await sidecar.read(`goods/${read % 10 ? 1 : read + 1}`);
    await sleep(50);
  }
}

/** @type {(page: Page, title: string) => import("playwright-core").Locator} */
const figure = (page, name) => page.locator("figure", { has: page.getByRole("heading", { name }) });

/**
 * Runs in the page. How far down the canvas its highest orange is, from 0 to 1.
 * @param {HTMLCanvasElement} canvas
 */
function topOfOrange(canvas) {
  const pixels = canvas.getContext("2d")?.getImageData(0, 0, canvas.width, canvas.height).data ?? [];
  const first = pixels.findIndex((red, at) => at % 4 === 0 && pixels[at + 3] > 128 && red - pixels[at + 2] > 120);
  return first < 0 ? 1 : first / pixels.length;
}

scenario("charts open with what came before, and the budget doesn't flatten the load", {}, async (page, sidecar) => {
  await page.goto("about:blank");
  await trickle(sidecar, 3);
  await page.goto("/");
  const load = figure(page, "Database load");
  await shows(page, ".legend button", "budget 2K");
  await twoPolls(page);
  assert((await load.locator("canvas").evaluate(topOfOrange)) < 0.6);

  // Every read was before the page opened, so only the sidecar's history can have them.
  await figure(page, "Traffic").locator(".plot").focus();
  const earlierHits = page.locator(".legend button", { hasText: /^hit [1-9]/ });
  for (let steps = 0; !(await earlierHits.count()); steps += 1) {
    assert(steps < 60, "no earlier second has hits");
    await press(page, "ArrowLeft");
  }
});

scenario("the median of a trickle is a hit's time, though some reads miss", {}, async (page, sidecar) => {
  const timed = async () => (await sidecar.status()).latency.counts.reduce((sum, count) => sum + count);
  const before = await timed();
  const reading = trickle(sidecar, 6);
  await shows(page, ".legend button", /^hit [1-9]/);
  for (let polls = 0; polls < 3; polls += 1) {
    await page.waitForResponse("**/admin/status");
    // A debug build's hit takes tens of microseconds, and its miss about a millisecond.
    const median = await page.getByRole("button", { name: /^p50/ }).textContent();
    assert(Number(median?.match(/([\d.]+) µs/)?.[1]) < 250, `${median}`);
  }
  await reading;
  assert.equal((await timed()) - before, 120);
});

scenario("the header tells of every trouble", { expected: /status of 503/ }, async (page, sidecar) => {
  await shows(page, "#level", "normal");
  sidecar.sql("DROP VIEW sold_out; DROP TABLE notes");
  await sidecar.read("sold_out/1");
  await shows(page, "#verdict", /warning\s+notes can't be served/);
  await shows(page, "#troubles", /^sold_out can't be served/);
  assert.match(await page.title(), /^warning/);
});

scenario("the most read and most missed keys are listed, as text", {}, async (page, sidecar) => {
  for (const path of [...Array(5).fill("notes/2/%3Ci%3Ehot"), "goods/9", "goods/9"]) await sidecar.read(path);
  await shows(page, "#top-reads li:first-child", "notes/2/<i>hot5");
  await shows(page, "#top-misses li:first-child", "goods/91");
  await page.locator("#top-table").selectOption("goods");
  await shows(page, "#top-reads", /^goods\/92$/);
});

/** @param {Status} status */
function addInsights(status) {
  status.tables.goods.miss_causes = { never_loaded: 500, expired: 250, evicted: 1000, changed: 240, flushed: 10 };
  status.forecast = [0.5, 1, 2, 4].map((times, index) => ({
    memory_bytes: times * status.memory.max_bytes,
    hit_ratio: [0.6, 0.75, 0.9, 0.925][index],
  }));
}

scenario("causes of misses and the forecast show only when the status has them", { settings: 'cache.max_memory = "64MiB"' }, async (page) => {
  await alterStatus(page, addInsights);
  await page.locator("#misses").waitFor();
  const causes = await page.locator("#miss-rows :is(th, td)").allTextContents();
  assert.deepEqual(causes, ["goods", "2,000", "25%", "12.5%", "50%", "12%", "0.5%"]);
  const sizes = await page.locator("#forecast :is(dt, dd)").allTextContents();
  assert.deepEqual(sizes, ["32 MiB", "60%", "64 MiB (now)", "75%", "128 MiB", "90%", "256 MiB", "92.5%"]);

  await alterStatus(page, (status) => {
    status.forecast = null;
    for (const table of Object.values(status.tables)) delete table.miss_causes;
  });
  await page.locator("#misses").waitFor({ state: "hidden" });
  assert(await page.locator("#forecast").isHidden());
});

const LONG = "order_line_items_awaiting_fulfilment_by_the_northern_warehouse";

scenario("on a phone names stay in view, and a long one breaks nothing", { settings: `tables.${LONG} = { source = "goods", warm = "none" }` }, async (page, sidecar) => {
  await page.setViewportSize({ width: 320, height: 640 });
  await alterStatus(page, addInsights);
  await sidecar.read(`${LONG}/1`);
  await shows(page, "#top-reads li", LONG);
  await page.locator("#degrade-table").selectOption(LONG);
  await page.locator("[value=limited]").check();
  await press(page, "Enter");
  await shows(page, "#confirm", LONG);
  assert(await page.locator("#confirm").evaluate((dialog) => dialog.scrollWidth <= dialog.clientWidth));
  await press(page, "Tab", "Enter");
  await shows(page, "#positions", LONG);
  assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 320);

  await page.getByRole("group", { name: "Tables" }).evaluate((frame) => frame.scrollBy(1000, 0));
  const name = await page.getByRole("rowheader", { name: LONG }).first().boundingBox();
  assert(name && name.x >= 0 && name.width < 160, JSON.stringify(name));
  await page.evaluate(axe.source);
  assert.deepEqual(await page.evaluate("axe.run({ preload: false }).then((found) => found.violations)"), []);
});
