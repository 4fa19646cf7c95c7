import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { createHash, randomBytes } from "node:crypto";
import { once } from "node:events";
import { closeSync, createReadStream, openSync, readdirSync, readFileSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { PassThrough, Readable, Writable } from "node:stream";
import { text } from "node:stream/consumers";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import { Worker } from "node:worker_threads";
import { attach, backends, listNamed, listRunning, PIPE, Pool, run, runCode, Sandbox } from "cordon-sandbox";
import { closing, directory, failsWith, serve, sh, until } from "./helpers.mjs";

const open = async (t, settings) => closing(t, await Sandbox.open(settings));
const IMPORT = `const cordon = await import(${JSON.stringify(import.meta.resolve("cordon-sandbox"))});`;

test("a result has the exact bytes, the status and the guarantees", async () => {
  const result = await run(sh("printf '\\357\\273\\277a\\377\\0'; echo b >&2; exit 3"));
  assert.deepEqual([...result.stdoutBytes], [0xef, 0xbb, 0xbf, 97, 255, 0]);
  assert.deepEqual([result.stdout, result.stderr, result.exitCode, result.ok], ["\ufeffa\ufffd\0", "b\n", 3, false]);
  assert(result.enforced.includes("network") && result.usage.peakMemory > 0);
  assert(!JSON.stringify(result).includes("stdoutBytes"));
  assert((await backends()).some((each) => each.name === result.backend && each.available));
});

test("the host's files and servers are out of reach until they are granted", async (t) => {
  const top = directory({ secret: "text" });
  assert.equal((await run(["cat", `${top}/secret`])).ok, false);
  assert.equal((await run(["cat", `${top}/secret`], { read: [top] })).stdout, "text");
  const port = await serve(t, (request, response) => response.end("hello"));
  const curl = ["curl", "-s", `http://127.0.0.1:${port}`];
  assert.equal((await run(curl, { network: false })).ok, false);
  assert.equal((await run(curl, { network: true })).stdout, "hello");
});

test("the package itself stays read-only in a workspace that holds it", async () => {
  const file = new URL(import.meta.resolve("cordon-sandbox")).pathname;
  const workspace = new URL(".", import.meta.url).pathname;
  assert.equal((await run(["test", "-r", file, "-a", "!", "-w", file], { workspace, cache: "none" })).ok, true);
});

test("a call's options reach the command", async (t) => {
  const box = await open(t, { env: { A: "1" } });
  await box.makeDirectory("sub");
  const options = { env: { B: "2", C: undefined }, workdir: "sub", stdin: "in", args: ["x y"], trackChanges: true };
  const result = await box.runCode('echo "$A$B $1 $PWD $(cat)"; touch made', "bash", options);
  assert.equal(result.stdout, "12 x y /workspace/sub in\n");
  assert.deepEqual(result.changes, [{ path: "sub/made", change: "added", size: 0 }]);
  for (const timeout of [0.05, "50ms", 1e-4]) {
    assert.equal((await box.run(["sleep", "9"], { timeout })).outcome, "timeout");
  }
  assert.equal((await box.run(["seq", "9999"], { maxOutput: "1K" })).truncated, true);
  const out = `${directory()}/out`;
  await box.run(sh("echo new >file"), { out });
  assert.equal(readFileSync(`${out}/file`, "utf8"), "new\n");
  await box.runCode("x = 6", "python", { context: "main" });
  const cell = await box.runCode("x * 7", "python", { context: "main" });
  assert.deepEqual(cell.results, [{ text: "42", lastValue: true }]);
  await box.restartContext("main");
  assert.equal((await box.contexts())[0].cells, 0);
  assert.equal((await box.validate("def", "python")).valid, false);
});

test("bad input is refused by name, and leaks nothing", async (t) => {
  const box = await open(t);
  await box.run(["true"]);
  await sleep(150);
  const descriptors = readdirSync("/proc/self/fd").length;
  await failsWith(box.run("ls -l"), "invalid", /array/);
  await failsWith(box.run([]), "invalid");
  await failsWith(box.run(["echo", "a\0b"]), "invalid", /NUL/);
  await failsWith(box.run(["echo", 5]), "invalid", /string/);
  await failsWith(box.run(["true"], { timeuot: 1 }), "invalid", /timeuot/);
  await failsWith(box.run(["true"], { timeout: -1, stdout() {} }), "config", /timeout/);
  await failsWith(box.run(["true"], { timeout: NaN }), "config", /timeout/);
  await failsWith(box.run(["true"], { env: { "A=B": "c" } }), "invalid", /A=B/);
  await failsWith(box.run(["true"], { stdout: PIPE }), "invalid", /start/);
  await failsWith(box.run(["true"], { stdout() {}, stderr: 999 }), "invalid", /999/);
  await failsWith(box.run(["true"], { stdin: {} }), "invalid", /stdin/);
  await failsWith(box.runCode("1", { timeout: 1 }), "invalid", /language/);
  await failsWith(box.readFile("a", { offset: -1 }), "invalid", /whole number/);
  await failsWith(run(["true"], { memroy: 5 }), "config", /memroy/);
  await failsWith(run(["true"], { limits: { memory: NaN } }), "invalid", /memory/);
  await failsWith(run(["true"], { network: { deny: new Set(["a"]) } }), "invalid", /deny/);
  assert.equal(readdirSync("/proc/self/fd").length, descriptors);
  await box.close();
  await failsWith(box.run(["true"]), "invalid", /closed/);
});

test("streams carry every byte, at the reader's pace", async (t) => {
  const box = await open(t);
  const data = randomBytes(8 << 20);
  const top = directory({ data });
  const digest = (bytes) => createHash("sha1").update(bytes).digest("hex");
  const fd = openSync(`${top}/data`);
  for (const stdin of [data, createReadStream(`${top}/data`), new Blob([data]).stream(), fd]) {
    const chunks = [];
    await box.run(["cat"], { stdin, stdout: async (chunk) => chunks.push(await chunk) });
    assert.equal(digest(Buffer.concat(chunks)), digest(data));
  }
  closeSync(fd);
  const sink = new PassThrough();
  await box.run(["echo", "one"], { stdout: sink });
  await box.run(sh("echo two >&2"), { stderr: sink });
  assert.equal(await text(sink.end()), "one\ntwo\n");
  assert.equal((await box.run(["head", "-c1"], { stdin: Readable.from([data, data]) })).ok, true);

  const stalled = await box.start(["yes"], { stdout: PIPE, timeout: 0.2 });
  assert.equal((await stalled.wait()).outcome, "timeout");
  assert(stalled.stdout.readableLength < 1 << 20);
  await stalled.close();
});

test("a stream that fails ends the command, and rejects the call", async (t) => {
  const box = await open(t);
  const failure = new Error("broken");
  async function* source() {
    yield "half";
    throw failure;
  }
  await assert.rejects(box.run(sh("cat && touch whole"), { stdin: source() }), failure);
  await failsWith(box.stat("whole"), "not_found");
  await assert.rejects(box.run(["yes"], { stdout: () => Promise.reject(failure) }), failure);
  const full = new Writable({ write: (chunk, encoding, done) => done(failure) }).on("error", () => {});
  await assert.rejects(box.run(["yes"], { stdout: full }), failure);
});

test("a process takes input, signals and a terminal's size", async (t) => {
  const box = await open(t);
  const cat = await box.start(["cat"], { stdin: PIPE, stdout: PIPE });
  cat.stdin.write("hello");
  assert.equal(String(await once(cat.stdout, "data")), "hello");
  cat.kill("SIGUSR1");
  assert.equal((await cat.wait()).outcome, "signaled");
  cat.kill();
  const options = { stdin: PIPE, stdout: PIPE, tty: { rows: 5, columns: 6 } };
  const shell = await box.start(sh("stty size; read _; stty size"), options);
  let screen = "";
  shell.stdout.on("data", (chunk) => (screen += chunk));
  await until(() => screen.includes("5 6"));
  shell.resize(7, 8);
  await sleep(100);
  shell.stdin.write("\n");
  await until(() => screen.includes("7 8"));
  const slow = await box.startCode("sleep 99", "bash");
  slow.cancel();
  assert.equal((await slow.wait()).outcome, "cancelled");
});

test("an abort or a close ends commands, even those whose output nobody reads", async (t) => {
  const box = await open(t);
  await assert.rejects(box.run(["sleep", "99"], { signal: AbortSignal.timeout(50) }), { name: "TimeoutError" });
  await assert.rejects(box.run(["touch", "ran"], { signal: AbortSignal.abort() }), { name: "AbortError" });
  await assert.rejects(runCode("for (;;);", "js", { signal: AbortSignal.timeout(50) }), { name: "TimeoutError" });
  assert.equal((await box.run(sh("ls; cat /proc/*/comm | grep sleep"))).stdout, "");
  const unread = await box.start(["yes"], { stdout: PIPE });
  const waiting = box.run(["sleep", "99"]);
  await sleep(50);
  await box.close();
  assert.equal((await waiting).outcome, "cancelled");
  assert.equal((await unread.wait()).ok, false);
  await unread.close();
});

test("commands block neither the event loop nor Node's own threads", async (t) => {
  const box = await open(t);
  const started = await Promise.all(Array.from({ length: 40 }, () => box.start(["cat"], { stdin: PIPE })));
  assert((await readFile("/etc/passwd")).length > 0);
  started.forEach((each, index) => each.stdin.end(String(index)));
  for (const [index, each] of started.entries()) assert.equal((await each.wait()).stdout, String(index));
});

test("a question about a host is answered from JavaScript, and one left open does not hold up a close", async (t) => {
  const asked = [];
  const answers = { a: "no", b: new Promise(() => {}) };
  const onQuestion = ({ subject }) => asked.push(subject) && answers[subject[0]];
  const pool = await Pool.open({ ask: true, onQuestion, ready: 1 });
  const box = closing(t, await pool.take());
  await pool.close();
  assert.equal((await box.run(["curl", "-sf", "http://a.test"])).denied.length, 1);
  const waiting = box.run(["curl", "-sf", "http://b.test"]);
  await until(() => asked.length === 2);
  assert.match((await box.questions())[0].subject, /^b.test/);
  const started = Date.now();
  await box.close();
  assert(!(await waiting).ok && Date.now() - started < 30_000);
});

test("a running sandbox is listed, reached and paused", async (t) => {
  const box = await open(t, { name: "live" });
  await box.writeFile("note", "text");
  assert((await listRunning()).some((each) => each.name === "live"));
  const other = await attach("live");
  assert.equal((await other.run(["cat", "note"])).stdout, "text");
  await other.close();
  await box.pause();
  await assert.rejects(box.run(["true"]), /paused/);
  await box.resume();
  assert((await box.logs()).length > 0);
});

test("a pool gives fresh sandboxes, compiles once, and maps in order", async (t) => {
  const pool = closing(t, await Pool.open({ ready: 2 }));
  await pool.run(["touch", "left"]);
  assert.equal((await pool.run(["ls"], { disk: "64M" })).stdout, "");
  const program = await pool.compile("int main(int count, char **words) { return count; }", "c");
  const jobs = [{ program, args: ["a", "b"] }, { argv: ["false"] }, { code: "exit 7", language: "bash" }];
  assert.deepEqual((await pool.map(jobs)).map((result) => result.exitCode), [3, 1, 7]);
  await failsWith(pool.map([{ argv: ["sleep", "99"] }, { code: "", language: "none" }], { workers: 2 }), "invalid");
  const broken = await pool.compile("int main(", "c");
  assert.match(broken.result.stderr, /error/);
  await failsWith(broken.run(), "invalid", /compile/);
  await assert.rejects(pool.compile("int main() {}", "c", { signal: AbortSignal.abort() }), { name: "AbortError" });
});

test("a stream that stalls, breaks or is cut short ends its command", async (t) => {
  const box = await open(t);
  const stopper = new AbortController();
  const stalled = new Writable({ write: () => stopper.abort() });
  await assert.rejects(box.run(["yes"], { stdout: stalled, signal: stopper.signal }), { name: "AbortError" });
  const full = new Writable({ write: (chunk, encoding, done) => done(new Error("full")) });
  await assert.rejects(box.run(["yes"], { stdout: full }), /full/);
  const cut = new PassThrough();
  cut.write("half");
  await assert.rejects(box.run(["cat"], { stdin: cut, stdout: () => void cut.destroy() }), /Premature/);
  await failsWith(box.run(["cat"], { stdin: Readable.from([{}]) }), "invalid", /chunk/);
});

test("web streams and every kind of bytes go in and out, at any size", async (t) => {
  const box = await open(t);
  const seen = [];
  const stdout = new WritableStream({ write: (chunk) => void seen.push(chunk) });
  await box.run(sh("cat; echo b >&2"), { stdin: new Blob(["a"]).stream(), stdout, stderr: stdout });
  assert.equal([...String(Buffer.concat(seen))].sort().join(""), "\nab");
  for (const stdin of [new ArrayBuffer(8), new Uint16Array(9).subarray(5)]) {
    assert.equal((await box.run(["wc", "-c"], { stdin })).stdout, "8\n");
  }
  const large = randomBytes((9 << 20) + 1);
  await box.writeFile("large", large);
  assert((await box.readFile("large")).equals(large));
  const echoed = await box.run(["cat"], { stdin: large, maxOutput: 0 });
  assert(large.equals(echoed.stdoutBytes) && { ...echoed }.stdout === new TextDecoder().decode(large));
});

test("odd values neither crash the program nor lift a limit", async (t) => {
  const box = await open(t);
  const endless = [];
  endless.push(endless);
  await failsWith(box.validate(endless), "invalid");
  assert.equal((await box.run(["sleep", "9"], { timeout: 1e-12 })).outcome, "timeout");
  assert.equal((await box.run(sh("echo ${A-unset}"), { env: { A: null } })).stdout, "unset\n");
});

test("a program that ends with a sandbox open still saves it", async () => {
  // It exits while another sandbox waits for a registry that never answers.
  const pull = "cordon.Sandbox.open({ image: `127.0.0.1:${silent.address().port}/image` })";
  const endings = {
    idle: "",
    exit: "box.run(['sleep', '99']); setTimeout(() => process.exit(), 50)",
    closing: "box.close(); process.exit()",
    busy: `const silent = (await import("net")).createServer(() => process.exit());
      silent.listen(0, "127.0.0.1", () => ${pull})`,
  };
  for (const [name, ending] of Object.entries(endings)) {
    // With a limit on the disk, the files are stored only at the close.
    const opening = `const box = await cordon.Sandbox.open({ name: "${name}", disk: 8 });`;
    const script = `${IMPORT} ${opening} await box.writeFile("note", "kept"); ${ending}`;
    await promisify(execFile)(process.execPath, ["--input-type=module", "-e", script]);
    assert.equal((await run(["cat", "note"], { name })).stdout, "kept");
  }
});

test("a worker that is ended takes its sandboxes along", async () => {
  const work = "const box = await cordon.Sandbox.open({ name: 'worker' }); await box.run(['yes'], { stdout: told });";
  const told = "const told = () => require('worker_threads').parentPort.postMessage(1);";
  const worker = new Worker(`${told} (async () => { ${IMPORT} ${work} })()`, { eval: true });
  await once(worker, "message");
  await worker.terminate();
  assert.equal((await listNamed()).find((each) => each.name === "worker").inUse, false);
});
