// Chromium, and a page that fails its test on any error or any request to another origin.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { chromium } from "playwright-core";

export function launch() {
  const folders = (process.env.PATH ?? "").split(delimiter);
  const names = ["chromium", "chromium-browser", "google-chrome"];
  const executablePath = names.flatMap((name) => folders.map((folder) => join(folder, name))).find(existsSync);
  assert(executablePath, "chromium is not on PATH");
  // Chromium's sandbox refuses to run as root.
  return chromium.launch({ executablePath, chromiumSandbox: process.getuid?.() !== 0 });
}

/**
 * @param {import("playwright-core").Browser} browser
 * @param {string} address
 * @param {RegExp} [expected] Errors that the test brings about.
 */
export async function watchedPage(browser, address, expected) {
  const page = await browser.newPage({ baseURL: `http://${address}`, viewport: { width: 1360, height: 900 } });
  page.setDefaultTimeout(20_000);
  /** @type {string[]} */
  const faults = [];
  page.on("pageerror", (error) => faults.push(String(error.stack)));
  page.on("console", (message) => {
    if (message.type() === "error" && !expected?.test(message.text())) faults.push(message.text());
  });
  page.on("request", (request) => {
    if (new URL(request.url()).host !== address) faults.push(`a request to ${request.url()}`);
  });
  return { page, faults };
}
