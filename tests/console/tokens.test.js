import assert from "node:assert/strict";

import { press, scenario, shows } from "./scenario.js";

/** @type {(page: import("playwright-core").Page, field: string, token: string) => Promise<void>} */
async function enter(page, field, token) {
  await page.locator(field).fill(token);
  await press(page, "Enter");
}

const LOCKED = { settings: 'admin.token = "sesame"', expected: /status of 401|net::ERR_/ };

scenario("the last token typed during an outage is tried when it ends", LOCKED, async (page, sidecar) => {
  await shows(page, "#level", "locked");
  await sidecar.kill();
  await enter(page, "#token", "wrong");
  await shows(page, "#level", "no answer");
  await enter(page, "#token", "sesame");
  await shows(page, "#login-result", "as soon as the sidecar answers");
  await sidecar.start();
  await shows(page, "#level", "normal");
});

scenario("logging out forgets the token and all that it showed", LOCKED, async (page) => {
  await enter(page, "#token", "sesame");
  await shows(page, "#table-rows", "goods");
  await page.getByRole("button", { name: "Log out" }).click();
  await shows(page, "#level", "locked");
  assert.equal(await page.evaluate(() => sessionStorage.length), 0);
  assert.doesNotMatch(await page.content(), /goods/);
  assert(await page.locator("#logout").isHidden());
});

scenario("keys ask for the read token when there is no other", { settings: 'token = "reader"', expected: /status of 401/ }, async (page, sidecar) => {
  await sidecar.read("goods/7", { Authorization: "Bearer reader" });
  await shows(page, "#top-note", "only with a token");
  await enter(page, "#read-token", "wrong");
  await shows(page, "#read-login-result", "That token was refused.");
  await enter(page, "#read-token", "reader");
  await shows(page, "#top-reads li", "goods/7");
  assert(await page.locator("#read-login").isHidden());
  await enter(page, "#lookup-key input", "7");
  await shows(page, "#lookup-result", "is fresh for");
});
