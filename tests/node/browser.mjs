// cordon-sandbox/web in Chromium, for tests/system/web.t. Its arguments are the browser and the manual's example.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { after, test } from "node:test";
import { chromium } from "playwright-core";
import { seeded, until } from "./helpers.mjs";

const [executablePath, example] = process.argv.slice(2);
const FOLDERS = { dist: import.meta.resolve("cordon-sandbox/web"), pyodide: import.meta.resolve("pyodide") };
const PAGE = '<script type="importmap">{"imports": {"cordon-sandbox/web": "/dist/web.js"}}</script><title>mine</title>';

const reached = [];
const server = createServer(({ url }, response) => {
  const [, folder, path] = url.match(/^\/(\w*)\/?(.*)/);
  const send = (type, body, headers) => response.writeHead(200, { "Content-Type": type, ...headers }).end(body);
  if (folder === "probe") reached.push(url);
  if (FOLDERS[folder]) return send("text/javascript", readFileSync(new URL(path, FOLDERS[folder])));
  if (folder === "example") return send("text/javascript", example);
  send("text/html", PAGE, { "Access-Control-Allow-Origin": "*" });
}).on("upgrade", ({ url }, socket) => reached.push(url) && socket.destroy());
await new Promise((listening) => server.listen(0, "127.0.0.1", listening));
const origin = `http://127.0.0.1:${server.address().port}`;

const browser = await chromium.launch({ executablePath, args: ["--disable-quic"] });
const page = await browser.newPage();
await page.goto(origin);
after(() => browser.close().then(() => server.close()));

function execute(code, options = {}, settings = { pyodide: "/pyodide" }) {
  const inPage = async ([code, options, settings]) => {
    const sandbox = (await import("cordon-sandbox/web")).createSandbox(settings);
    return sandbox.execute(code, options).catch(({ code, message }) => ({ error: `${code}: ${message}` }));
  };
  return page.evaluate(inPage, [code, options, settings]);
}

const python = (code, options) => execute(code, { language: "python", ...options });

test("the manual's example prints what it shows", async () => {
  const printed = [];
  const listener = (message) => message.type() === "log" && printed.push(message.text().trim());
  page.on("console", listener);
  await page.evaluate(() => import("/example").then(() => {}));
  page.off("console", listener);
  assert.deepEqual(printed, example.match(/(?<=; \/\/ ).*/g));
});

test("JavaScript prints what Node does, and ends when Node would", async () => {
  const code = `console.log("é", 1, -0, 2n, null, [1, "a", [undefined]], { a: { "b-c": true } }, new Set([1]), [], {});
    console.log(new Map([["k", 1]]), new (class Point { x = 1 })(), new Uint8Array(2), new Date(0), /a/g);
    console.log("%s is %d%%", "it", 5, "more");
    let count = 0;
    const id = setInterval(() => { console.log(++count); if (count === 3) { clearInterval(id); last(); } }, 5);
    async function last() { console.log((await new Blob([new Uint8Array(9e6)]).arrayBuffer()).byteLength); }`;
  const result = await execute(code);
  assert.equal(result.stdout, String(execFileSync(process.execPath, ["-e", code])));
  assert.deepEqual([result.ok, result.backend], [true, "web"]);
  assert.deepEqual(result.enforced, ["files", "network", "timeout", "process_tree"]);
  assert.equal((await execute("console.assert(1); console.assert(0, '%d', 2)")).stderr, "Assertion failed: 2\n");
  const failing = ["throw Error('x')", "setTimeout(() => { throw Error('x') })", "Promise.reject(Error('x'))", "(x"];
  for (const each of failing) {
    const { exitCode, stderr } = await execute(each);
    assert(exitCode === 1 && /Error/.test(stderr), each);
  }
});

test("Python has input, arguments, tracebacks and an exit code", async () => {
  const code = "\ufeffimport sys, json\r\nprint(json.dumps([input(), sys.argv[1:], __name__]), end='')\nsys.exit(3)";
  const result = await python(code, { stdin: "line\n", args: ["a"] });
  assert.deepEqual([result.stdout, result.stderr, result.exitCode], ['["line", ["a"], "__main__"]', "", 3]);
  const { stderr, exitCode } = await python("def f():\n    1 / 0\nf()");
  assert.match(stderr, /^Traceback.*\n {2}File "main.py", line 3[^]*1 \/ 0[^]*ZeroDivisionError/);
  assert.equal(exitCode, 1);
});

const REQUESTS = `const at = (name) => "${origin}/probe/" + name;
  const ended = (source) => new Promise((done) => (source.onerror = source.onmessage = done));
  const nested = \`fetch("\${at("nested")}").finally(() => postMessage(1))\`;
  await Promise.allSettled([
    () => fetch(at("fetch"), { mode: "no-cors" }),
    () => import(at("import")),
    () => importScripts(at("script")),
    () => { const request = new XMLHttpRequest(); request.open("GET", at("xhr"), false); request.send(); },
    () => ended(new WebSocket(at("socket").replace("http", "ws"))),
    () => { const source = new EventSource(at("events")); return ended(source).then(() => source.close()); },
    () => new FontFace("f", "url(" + at("font") + ")").load(),
    () => ended(new Worker(URL.createObjectURL(new Blob([nested.replace(".finally", ".catch(() => {}).finally")])))),
  ].map(async (attempt) => attempt()));`;

/** The control: the same code in a plain worker of the page's. */
function inPlainWorker(code) {
  const inPage = (code) => {
    const script = `(async () => { ${code} })().then(postMessage)`;
    const worker = new Worker(URL.createObjectURL(new Blob([script], { type: "text/javascript" })));
    return new Promise((done) => (worker.onmessage = ({ data }) => done(data))).finally(() => worker.terminate());
  };
  return page.evaluate(inPage, code);
}

test("code cannot reach a server on loopback, though a plain worker can", async () => {
  assert.equal((await execute(`${REQUESTS} console.log("tried")`)).stdout, "tried\n");
  const fromPython = await python(`import js\nawait js.fetch("${origin}/probe/python")`);
  assert.match(fromPython.stderr, /Failed to fetch/);
  assert.deepEqual(reached, []);
  await inPlainWorker(REQUESTS);
  assert.equal(new Set(reached).size, 8);
});

test("code cannot reach the page or its storage, though a plain worker can", async () => {
  await page.evaluate(async () => {
    await caches.open("private");
    await new Promise((done) => (indexedDB.open("private").onsuccess = done));
    await (await navigator.storage.getDirectory()).getDirectoryHandle("private", { create: true });
    const channel = new BroadcastChannel("page");
    channel.onmessage = () => channel.postMessage("private");
  });
  const code = `const channel = new BroadcastChannel("page");
    channel.postMessage(1);
    const found = await Promise.allSettled([
      () => caches.keys(),
      () => new Promise((done) => (indexedDB.open("private").onsuccess = ({ target }) => done(target.result.name))),
      async () => (await (await navigator.storage.getDirectory()).keys().next()).value,
      () => new Promise((done) => { channel.onmessage = ({ data }) => done(data); setTimeout(done, 1000); }),
    ].map(async (attempt) => attempt()));
    const count = found.filter(({ value }) => /private/.test(JSON.stringify(value))).length;`;
  const inside = await execute(`${code} console.log(count, origin, typeof document, typeof parent)`);
  assert.deepEqual([inside.stdout, inside.stderr], ["0 null undefined undefined\n", ""]);
  assert.equal(await inPlainWorker(`${code} return count`), 4);
});

async function busySeconds() {
  const session = await browser.newBrowserCDPSession();
  const total = async () => {
    const { processInfo } = await session.send("SystemInfo.getProcessInfo");
    return processInfo.reduce((sum, each) => sum + each.cpuTime, 0);
  };
  const before = await total();
  await page.waitForTimeout(500);
  return (await total()) - before;
}

test("an endless loop is stopped, with its workers, and keeps its output", async () => {
  const spawn = 'new Worker(URL.createObjectURL(new Blob(["for (;;);"]))); await { then: (go) => setTimeout(go, 99) };';
  const result = await execute(`${spawn} console.log("before"); for (;;);`, { timeout: 1 });
  assert.deepEqual([result.outcome, result.exitCode, result.stdout], ["timeout", 124, "before\n"]);
  const { outcome, stdout } = await python("print('before')\nwhile True: pass", { timeout: 1 });
  assert.deepEqual([outcome, stdout], ["timeout", "before\n"]);
  await until(async () => (await busySeconds()) < 0.05);
  assert.equal(await page.locator("iframe").count(), 0);
});

test("output past the cap keeps its head and tail", async () => {
  const random = seeded(4);
  for (let round = 0; round < 12; round++) {
    const [lines, maxOutput] = [random(3000), 1 + random(9000)];
    const whole = Array.from({ length: lines }, (_, index) => `${index}\n`).join("");
    const half = maxOutput >> 1;
    const cut = `${whole.slice(0, half)}\n[... output truncated ...]\n${whole.slice(half - maxOutput)}`;
    const { stdout, truncated } = await execute(`for (let i = 0; i < ${lines}; i++) console.log(i)`, { maxOutput });
    assert.deepEqual([stdout, truncated], whole.length > maxOutput ? [cut, true] : [whole, false]);
  }
  const flood = await execute('for (;;) console.log("x".repeat(99))', { timeout: 2 });
  assert(flood.outcome === "timeout" && flood.truncated && flood.stdout.length < 1.1e6);
});

test("an abort or a dispose ends a run", async () => {
  const outcomes = await page.evaluate(async () => {
    const sandbox = (await import("cordon-sandbox/web")).createSandbox();
    const aborted = await sandbox.execute("for (;;);", { signal: AbortSignal.timeout(200) }).catch(({ name }) => name);
    const running = sandbox.execute("for (;;);");
    await sandbox.dispose();
    return [aborted, (await running).outcome];
  });
  assert.deepEqual(outcomes, ["TimeoutError", "cancelled"]);
});

test("what it cannot do is refused", async () => {
  assert.match((await execute("1", {}, { memory: 64 })).error, /^refused.*memory/);
  assert.match((await execute("1", {}, { network: true })).error, /^refused.*network/);
  assert.match((await execute("1", { language: "ruby" })).error, /^unsupported.*ruby/);
  assert.match((await execute("1", { language: "python" }, {})).error, /^config.*pyodide/);
  assert.match((await execute("1", { language: "python" }, { pyodide: "/wrong" })).error, /wrong.*web page/);
  assert(!(await execute("1", { timeout: 0 })).enforced.includes("timeout"));
});
