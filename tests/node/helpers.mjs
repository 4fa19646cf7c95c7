import assert from "node:assert/strict";
import { mkdirSync, mkdtempSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { dirname, join, resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

export const sh = (line) => ["sh", "-c", line];

/** Gives an object back, and closes it when the test ends. */
export function closing(t, object) {
  t.after(() => object[Symbol.asyncDispose]());
  return object;
}

export function failsWith(promise, code, message = /./) {
  return assert.rejects(promise, { name: "CordonError", code, message });
}

/** A new directory with these files. */
export function directory(files = {}) {
  const top = resolve(mkdtempSync("dir-"));
  for (const [name, content] of Object.entries(files)) {
    mkdirSync(dirname(join(top, name)), { recursive: true });
    writeFileSync(join(top, name), content);
  }
  return top;
}

export async function until(condition) {
  const deadline = Date.now() + 15_000;
  while (!(await condition())) {
    assert(Date.now() < deadline, "the condition never came true");
    await sleep(10);
  }
}

/** A server on loopback, which ends with the test. Gives its port. */
export async function serve(t, handler) {
  const server = createServer(handler);
  await new Promise((listening) => server.listen(0, "127.0.0.1", listening));
  t.after(() => server.close().closeAllConnections());
  return server.address().port;
}

/** Whole numbers below a bound, the same in every run. */
export function seeded(seed) {
  return (bound) => {
    seed = (seed * 48271) % 2147483647;
    return seed % bound;
  };
}
