// Calls orders.hk, as `jco transpile` left it beside this file. Each expected value is worked out here.
import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { bestDiscount, bill, digest } from "./orders.js";

const lines = [
  { name: "tea ☕", unitPrice: 250, count: 4n, note: "loose" },
  { name: "pot", unitPrice: 1000, count: 1n, note: undefined },
];
// Many times over, since each call frees what the last one lent out.
for (let round = 0; round < 1000; round++) {
  const expected = { total: 1800n, size: "large", names: ["tea ☕", "pot"], notes: [["tea ☕", "loose"]] };
  assert.deepEqual(bill(lines, { tag: "percent", val: 10 }), expected);
  assert.deepEqual(bill(lines, { tag: "voucher", val: ["X", 1500n] }), { ...expected, total: 500n, size: "small" });
  assert.equal(bill(lines, { tag: "nothing" }).total, 2000n);
  assert.throws(() => bill([], { tag: "nothing" }), { payload: { tag: "empty" } });
  assert.throws(() => bill([{ ...lines[1], count: 0n }], { tag: "nothing" }), { payload: { tag: "bad-count", val: "pot" } });
}
assert.equal(bestDiscount([]), undefined);
assert.deepEqual(bestDiscount(["ab", "zé"]), { tag: "voucher", val: ["zé", 3n] });
const data = Uint8Array.from({ length: 300_000 }, (_, at) => at * 7);
assert.deepEqual(Buffer.from(digest(data)), createHash("sha256").update(data).digest());
console.log("Node agrees");
