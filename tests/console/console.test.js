import assert from "node:assert/strict";
import axe from "axe-core";

import { answer, press, scenario, shows, tabTo, twoPolls } from "./scenario.js";
import { MARKUP } from "./sidecar.js";

/** Runs in the page. Axes and grids are grey, so colour on a canvas is data. */
function everyChartHasColour() {
  const drawn = [...document.querySelectorAll("canvas")].filter((canvas) => {
    const pixels = canvas.getContext("2d")?.getImageData(0, 0, canvas.width, canvas.height).data;
    return pixels?.some((red, at) => at % 4 === 0 && pixels[at + 3] > 128 && Math.abs(red - pixels[at + 2]) > 80);
  });
  return drawn.length === 4;
}

scenario("traffic is drawn, and each table is described", {}, async (page, sidecar) => {
  await shows(page, "#verdict", /normal\s+all is well/);
  assert.equal(await page.getByRole("button", { name: /^refused/ }).count(), 0);
  for (let id = 1; !(await page.evaluate(everyChartHasColour)); id += 1) {
    assert(id < 200, "the charts stay empty");
    for (const path of Array(20).fill(`goods/${id}`)) await sidecar.read(path);
    await page.waitForTimeout(100);
  }
  await shows(page, ".legend button", /^hit [1-9]/);
  await shows(page, ".legend button", "budget 2K");
  // A filter's count of keys is an estimate.
  await shows(page, "#table-rows tr", /^goods.*liveby key.*ready, (99\.\d|100)K keys$/);
  await shows(page, "#table-notes li", "sold_out is not followed by key");

  await tabTo(page, ".plot");
  await press(page, "ArrowLeft");
  await shows(page, "figcaption", /keys a second at \d\d:/);
  await press(page, "Tab", "Space");
  await shows(page, ".legend [aria-pressed=false]", "hit");
});

scenario("the switch works by keyboard, and polls disturb nothing", {}, async (page, sidecar) => {
  await shows(page, "#positions", "All tables are on auto.");
  await tabTo(page, "[name=mode]");
  await press(page, "ArrowDown", "ArrowDown", "Tab", "ArrowDown", "Tab", "ArrowDown", "ArrowDown");
  await twoPolls(page);
  assert.equal((await sidecar.status()).tables.goods.mode, "auto");
  await press(page, "Tab", "Enter");
  await shows(page, "#confirm", /Move goods to cache_only\?\s+This is for this sidecar only. It expires in 10 min./);
  await press(page, "Tab", "Enter");
  await shows(page, "#degrade-result", "Set goods to cache_only. It reached this sidecar only.");
  await shows(page, "#positions", /goods is on cache_only until .*Other tables are on auto/);
  const lasts = Number((await sidecar.status()).switch.tables.goods.expires_at_ms) - Date.now();
  assert(lasts > 500_000 && lasts <= 601_000, `it lasts ${lasts} ms`);
  assert.equal((await sidecar.read("goods/1")).status, 503);
  await shows(page, ".legend button", "refused");

  await press(page, "Shift+Tab", "Home", "Shift+Tab", "Home", "Shift+Tab", "ArrowUp", "ArrowUp", "Enter");
  await shows(page, "#confirm", "It replaces the position of goods.");
  await answer(page, "Move");
  await shows(page, "#positions", "All tables are on auto.");
  assert.equal((await sidecar.read("goods/1")).status, 200);
});

// With no filter, whose scan would come first at this rate.
const SLOW = 'database.max_rows_per_second = 4000\ntables.goods.filter = "off"';

scenario("a warm-up shows progress, and can be cancelled", { settings: SLOW }, async (page) => {
  const form = page.getByRole("form", { name: "Warm-up" });
  await form.getByRole("combobox").selectOption("goods");
  await form.getByRole("button", { name: "Start" }).click();
  await shows(page, "#jobs li", /goods: running, [1-9]/);
  const share = Number(await page.locator("progress.running").getAttribute("value"));
  assert(share > 0 && share <= 1);
  await press(page, "Tab", "Enter");
  await shows(page, "#jobs li:focus", "goods: cancelled");

  await form.getByRole("combobox").selectOption("notes");
  await form.getByRole("button", { name: "Start" }).click();
  await shows(page, "#jobs li", "notes: done");
});

scenario("a row is shown as text with every digit, and can be dropped", { expected: /status of 40[04]/ }, async (page) => {
  const form = page.getByRole("form", { name: "Cached key" });
  await form.getByLabel("id", { exact: true }).fill("seven");
  await press(page, "Enter");
  await shows(page, "#lookup-result", "Not a key of this table");

  await form.getByLabel("Table").selectOption("notes");
  await form.getByLabel("owner").fill("9007199254740993");
  await form.getByLabel("slug").fill("..");
  await form.getByRole("button", { name: "Drop" }).click();
  await shows(page, "#lookup-result", "can't send . or ..");

  await form.getByLabel("slug").fill("a/b %?#");
  await twoPolls(page);
  await press(page, "Enter");
  await shows(page, "#lookup-result", "is fresh for");
  const values = await page.locator("#row dd").allTextContents();
  assert.deepEqual(values, ["9007199254740993", "a/b %?#", MARKUP, "9223372036854775807"]);
  assert.equal(await page.locator("#row dd *").count(), 0);

  await form.getByRole("button", { name: "Drop" }).dblclick({ delay: 120 });
  await twoPolls(page);
  await shows(page, "#lookup-result", "Dropped notes/");
  await form.getByRole("button", { name: "Drop" }).click();
  await shows(page, "#lookup-result", "This sidecar held no row for notes/");
  await form.getByRole("button", { name: "Look up" }).click();
  await shows(page, "#lookup-result", "is not in memory");
});

scenario("a token is asked for once", { settings: 'admin.token = "sesame"', expected: /status of 401/ }, async (page) => {
  await page.locator("#token:focus").fill("wrong");
  await press(page, "Enter");
  await shows(page, "#login-result", "That token was refused.");
  assert(await page.locator("#console").isHidden());

  await page.locator("#token:focus").fill("sesame");
  await press(page, "Enter");
  await shows(page, "#level", "normal");
  assert.equal((await page.reload())?.status(), 401);
  await page.getByRole("button", { name: "Start" }).click();
  await shows(page, "#warmup-result", "Started");
  assert(await page.locator("#login").isHidden());
  assert(!page.url().includes("sesame"));
});

scenario("an outage and a restart are plain to see", { expected: /net::ERR_/ }, async (page, sidecar) => {
  await shows(page, "#level", "normal");
  await sidecar.kill();
  await shows(page, "#notice", /isn't answering. What you see is from \d\d:/);
  assert.match(await page.title(), /^no answer/);
  await page.getByRole("button", { name: "Start" }).click();
  await shows(page, "#warmup-result", "didn't answer");

  await sidecar.start();
  await shows(page, "#notice", "The sidecar restarted at");
  assert.equal(await page.locator("#warmup-result").textContent(), "");
  await shows(page, "#level", "normal");
});

scenario("axe finds no fault in light or dark, and a phone needs no sideways scrolling", {}, async (page) => {
  await shows(page, "#level", "normal");
  await page.evaluate(axe.source);
  for (const colorScheme of /** @type {const} */ (["light", "dark"])) {
    await page.emulateMedia({ colorScheme });
    assert.deepEqual(await page.evaluate("axe.run({ preload: false }).then((found) => found.violations)"), []);
  }
  await page.setViewportSize({ width: 320, height: 640 });
  await page.waitForFunction(() => document.documentElement.scrollWidth <= innerWidth);
});
