import assert from "node:assert/strict";
import { test } from "node:test";

import { bytes, duration, percent } from "../../src/serve/admin/console/format.js";
import { members } from "../../src/serve/admin/console/json.js";
import { quantile } from "../../src/serve/admin/console/rates.js";

test("members keeps each value's source, and the columns' order", () => {
  const row = String.raw`{"b":1.10,"2":9007199254740993,"a\"":"x\\","":{"k":[1,"}",{"z":":,"}]}, "n" : null}`;
  const expected = [
    ["b", "1.10"],
    ["2", "9007199254740993"],
    ['a"', String.raw`"x\\"`],
    ["", '{"k":[1,"}",{"z":":,"}]}'],
    ["n", "null"],
  ];
  assert.deepEqual([...members(row)], expected);
  assert.equal(members("{}").size, 0);
  const long = JSON.stringify("line\n".repeat(200_000));
  assert.equal(members(`{"text":${long}}`).get("text"), long);
});

test("a quantile is of what was observed between two readings", () => {
  /** @param {number[]} counts */
  const reading = (...counts) => ({ bounds: [1, 3], counts });
  assert.equal(quantile(0.5, reading(900, 0, 0), reading(900, 10, 0)), 2);
  assert.equal(quantile(0.5, reading(0, 0, 0), reading(10, 0, 0)), 0.5);
  assert.equal(quantile(0.99, reading(0, 0, 0), reading(1, 0, 9)), 3);
  assert.equal(quantile(0.5, reading(5, 5, 5), reading(5, 5, 5)), null);
});

test("figures take the unit that suits them", () => {
  assert.deepEqual([0, 1536, 256 << 20].map(bytes), ["0 B", "1.5 KiB", "256 MiB"]);
  assert.deepEqual([null, 2e-6, 0.25, 45, 7260].map(duration), ["–", "2 µs", "250 ms", "45 s", "2 h 1 min"]);
  assert.deepEqual([0.99999, 1].map(percent), ["99.9%", "100%"]);
});
