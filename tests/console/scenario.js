// A test with a sidecar and a page of its own, and the steps that such tests share.

import assert from "node:assert/strict";
import { after, test } from "node:test";

import { launch, watchedPage } from "./browser.js";
import { Sidecar } from "./sidecar.js";

/** @import { Page } from "playwright-core" */

const browser = await launch();
after(() => browser.close());

/** @typedef {{settings?: string, url?: string, expected?: RegExp}} Options */

/**
 * Starts a sidecar and opens its console. Both end with the test.
 * @param {import("node:test").TestContext} context
 * @param {Options} options
 */
export async function open(context, { settings, url, expected }) {
  const sidecar = new Sidecar(settings, url);
  context.after(() => sidecar.remove());
  await sidecar.start();
  const { page, faults } = await watchedPage(browser, sidecar.admin, expected);
  context.after(() => page.close());
  await page.goto("/");
  return { page, sidecar, faults };
}

/**
 * @param {string} name
 * @param {Options} options
 * @param {(page: Page, sidecar: Sidecar) => Promise<void>} body
 */
export function scenario(name, options, body) {
  test(name, { timeout: 120_000 }, async (context) => {
    const { page, sidecar, faults } = await open(context, options);
    await body(page, sidecar);
    assert.deepEqual(faults, []);
  });
}

/** @type {(page: Page, selector: string, text: string | RegExp) => Promise<void>} */
export const shows = (page, selector, hasText) => page.locator(selector, { hasText }).first().waitFor();

/** @param {Page} page */
export async function twoPolls(page) {
  await page.waitForResponse("**/admin/status");
  await page.waitForResponse("**/admin/status");
}

/** @type {(page: Page, ...keys: string[]) => Promise<void>} */
export async function press(page, ...keys) {
  for (const key of keys) await page.keyboard.press(key);
}

/** @type {(page: Page, selector: string) => Promise<void>} */
export async function tabTo(page, selector) {
  for (let presses = 0; presses < 50; presses += 1) {
    await press(page, "Tab");
    if (await page.locator(`${selector}:focus`).count()) return;
  }
  assert.fail(`Tab never reaches ${selector}`);
}

/**
 * Changes each status on its way to the page.
 * @param {Page} page
 * @param {(status: import("../../src/serve/admin/console/types.js").Status) => void} change
 */
export async function alterStatus(page, change) {
  await page.route("**/admin/status", async (route) => {
    // The test may end while a poll is under way.
    const json = await route.fetch().then((response) => response.json()).catch(() => null);
    if (!json) return;
    change(json);
    await route.fulfill({ json });
  });
}

/** @type {(page: Page, verb: string) => Promise<void>} */
export const answer = (page, name) => page.getByRole("dialog").getByRole("button", { name }).click();

/** @type {(page: Page, mode: string) => Promise<void>} */
export async function moveSwitch(page, mode) {
  await page.locator(`[name=mode][value=${mode}]`).check();
  await page.getByRole("button", { name: "Apply" }).click();
  await answer(page, "Move");
  await shows(page, "#degrade-result", `to ${mode}.`);
}
