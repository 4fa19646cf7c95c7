import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { existsSync, readFileSync } from "node:fs";
import { test } from "node:test";
import { apply, diff, discard, listHeld, listNamed, removeNamed, run, Sandbox } from "cordon-sandbox";
import { closing, directory, failsWith, seeded, sh } from "./helpers.mjs";

const open = async (t, settings) => closing(t, await Sandbox.open(settings));

test("files are written, read, listed, searched, moved and removed", async (t) => {
  const box = await open(t);
  await box.writeFile("a/b.txt", "one\nTwo\n", { mode: 0o600 });
  await box.writeFile("~/bytes", new Uint8Array([9, 0, 255, 9]).subarray(1, 3));
  assert.deepEqual([...(await box.readFile("~/bytes"))], [0, 255]);
  assert.equal(String(await box.readFile("a/b.txt", { offset: 4, limit: 3 })), "Two");
  assert.equal((await box.readFile("a/b.txt", { limit: 0 })).length, 0);
  await box.run(["ln", "-s", "a/b.txt", "link"]);
  assert.equal((await box.stat("link")).mode, 0o600);
  assert.equal((await box.stat("link", { followLinks: false })).target, "a/b.txt");
  assert.deepEqual((await box.listFiles(".", { depth: 0 })).map((each) => each.type), ["directory", "file", "link"]);
  assert.deepEqual(await box.searchFiles("two", { ignoreCase: true }), [{ path: "a/b.txt", line: 2, text: "Two" }]);
  await assert.rejects(box.writeFile("link", "", { exclusive: true }), { errno: 17 });
  await failsWith(box.writeFile("link", "", { exclusiv: true }), "invalid", /exclusiv/);
  await box.move("a", "c");
  await assert.rejects(box.remove("c"));
  await box.remove("c", { recursive: true });
  await failsWith(box.readText("link"), "not_found");
});

test("any name that a command can make comes out and goes back in", async (t) => {
  const box = await open(t);
  const random = seeded(21);
  const alphabet = [0x61, 0x20, 0x0a, 0xc3, 0xa9, 0xff, 0xed, 0xb2, 0x80, 0xf0, 0x9f, 0x92, 0x81];
  const names = Array.from({ length: 100 }, (_, index) => {
    const bytes = Array.from({ length: 1 + random(8) }, () => alphabet[random(alphabet.length)]);
    return `${index}-${bytes.map((byte) => `\\${byte.toString(8).padStart(3, "0")}`).join("")}.`;
  });
  const script = names.map((name, index) => `printf ${index} >"$(printf '${name}')"`).join("\n");
  const { changes } = await box.run(sh(script), { trackChanges: true });
  const listed = (await box.listFiles()).map((entry) => entry.path);
  assert.deepEqual(changes.map((change) => change.path), listed);
  assert.equal(listed.length, names.length);
  for (const path of listed) assert.equal(await box.readText(path), path.split("-")[0]);
});

test("trees are copied, saved and compared", async (t) => {
  const box = await open(t);
  const top = directory({ "tree/kept": "1", "tree/gone": "2" });
  await box.copyIn(`${top}/tree`);
  const baseline = await box.baseline();
  await box.run(sh("rm tree/gone; echo 3 >new"));
  const changes = (await baseline.changes()).map(({ path, change }) => `${change} ${path}`);
  assert.deepEqual(changes, ["added new", "deleted tree/gone"]);
  await box.copyOut("new", `${top}/copy`);
  assert.equal(readFileSync(`${top}/copy`, "utf8"), "3\n");
  await box.saveSnapshot(`${top}/saved.tar`);
  assert.equal((await run(["cat", "tree/kept"], { snapshot: `${top}/saved.tar`, name: "job" })).stdout, "1");
  await removeNamed("job");
  assert.deepEqual(await listNamed(), []);
});

test("the system's libraries keep their own OpenSSL, zlib and mbedTLS, and do not bind to Node's", async () => {
  const script = `const { run } = await import(${JSON.stringify(import.meta.resolve("cordon-sandbox"))});
    await run(["true"], { snapshot: "/dev/null" }).catch(() => {});`;
  const env = { ...process.env, LD_DEBUG: "bindings", LD_DEBUG_OUTPUT: `${directory()}/log`, LD_BIND_NOW: "1" };
  const { pid } = spawnSync(process.execPath, ["--input-type=module", "-e", script], { env });
  const log = readFileSync(`${env.LD_DEBUG_OUTPUT}.${pid}`, "utf8");
  const targets = log.match(/(?<=binding file \S*lib(curl|git2|archive)\S* \[0\] to )\S+/g);
  assert.deepEqual([...new Set(targets)].filter((path) => /node[^/]*$/.test(path)), []);
  assert(targets.length > 500);
});

test("a review's changes are shown, applied and discarded", async () => {
  const workspace = directory({ a: "old\n" });
  const { heldId } = await run(sh("echo new >a; touch b"), { workspace, review: true });
  assert.match(String(await diff(heldId)), /-old\n\+new/);
  assert.deepEqual((await apply(heldId, ["a"])).applied, ["a"]);
  await discard(heldId);
  assert.deepEqual([readFileSync(`${workspace}/a`, "utf8"), existsSync(`${workspace}/b`)], ["new\n", false]);
  assert.deepEqual(await listHeld(), []);
});
