import assert from "node:assert/strict";
import { existsSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { homedir } from "node:os";
import { test } from "node:test";
import { run, RunState, tool } from "@openai/agents";
import * as sdk from "@openai/agents/sandbox";
import { localDirLazySkillSource, UnixLocalSandboxClient } from "@openai/agents/sandbox/local";
import { assistantMessage, ScriptedModel } from "@openai/agents/testing";
import { listRunning } from "cordon-sandbox";
import { CordonSandboxClient } from "cordon-sandbox/openai-agents";
import { closing, directory, failsWith, until } from "./helpers.mjs";
import { openaiModel } from "./models.mjs";

const { dir, file, localDir, SandboxAgent } = sdk;
const exec = (cmd, more) => ["exec_command", { cmd, ...more }];
const open = async (t, manifest, options) => closing(t, await new CordonSandboxClient(options).create({ manifest }));
const output = async (session, cmd, runAs) => (await session.exec({ cmd, runAs })).output;
const SESSIONS = `${homedir()}/.local/state/cordon/sessions`;
const PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==";

test("an agent's work gives the same answers as with the SDK's local client", async () => {
  const patch = (type, path, diff, moveTo) => ["apply_patch", { type: `${type}_file`, path, diff, moveTo }];
  const defaultManifest = {
    root: "/srv/app",
    entries: {
      src: localDir({ src: directory({ "a.txt": "one\ntwo\n", "deep/b.txt": "b" }) }),
      "pixel.png": file({ content: Buffer.from(PIXEL, "base64") }),
      shared: dir({ permissions: "drwxrwxrwt" }),
      large: file({ content: "x".repeat(7 << 20), permissions: 0o600 }),
    },
    environment: { MODE: "test", LATE: async () => "resolved" },
  };
  const calls = [
    exec("pwd; echo $MODE $LATE; stat -c '%a %n' shared large; wc -c <large; cat /srv/app/src/a.txt"),
    exec("ls; exit 3", { workdir: "src/deep" }),
    exec("seq 5000", { max_output_tokens: 30 }),
    patch("create", "new/c.txt", "+made"),
    patch("update", "src/a.txt", "@@\n one\n-two\n+three", "moved.txt"),
    patch("delete", "src/deep/b.txt"),
    exec("find . -type f | LC_ALL=C sort; cat moved.txt new/c.txt"),
    ["view_image", { path: "pixel.png" }],
    exec("read line; echo got $line", { yield_time_ms: 50 }),
    ["write_stdin", { session_id: 1, chars: "text\n", yield_time_ms: 9000 }],
    ["write_stdin", { session_id: 1 }],
    patch("create", "../outside", "+x"),
  ];
  const answers = [];
  for (const client of [new CordonSandboxClient(), new UnixLocalSandboxClient({ defaultShell: "/bin/sh" })]) {
    const model = await openaiModel(...calls);
    await run(new SandboxAgent({ name: "test", model, defaultManifest }), "go", { sandbox: { client }, maxTurns: 20 });
    answers.push(model.outputs.map((text) => text.replace(/^(Chunk ID|Wall time).*\n/gm, "")));
  }
  assert.deepEqual(answers[0], answers[1]);
  assert.match(answers[0][6], /moved.txt[^]*three\nmade/);
  assert.deepEqual([await listRunning(), existsSync(SESSIONS)], [[], false]);
});

test("a terminal, Ctrl-C and a server's port work", async (t) => {
  const session = await open(t, {}, { exposedPorts: [8000] });
  const { sessionId } = await session.exec({ cmd: "python3 -q", tty: true, yieldTimeMs: 10 });
  let screen = await session.writeStdin({ sessionId, chars: "import os; 6 * 7 + os.isatty(0)\n", yieldTimeMs: 10 });
  await until(async () => (screen += await session.writeStdin({ sessionId, yieldTimeMs: 10 })).includes("43\r\n"));
  const server = await session.exec({ cmd: "echo hi >a; exec python3 -m http.server 8000", yieldTimeMs: 0 });
  const url = sdk.urlForExposedPort(await session.resolveExposedPort(8000), "http");
  await until(() => fetch(`${url}a`).then(async (reply) => (await reply.text()) === "hi\n", () => false));
  assert.match(await session.writeStdin({ ...server, chars: "\u0003", yieldTimeMs: 9000 }), /Process exited/);
  await failsWith(session.resolveExposedPort(9), "config", /exposedPorts/);
});

test("a manifest's grants need the client's leave", async (t) => {
  const hostPath = directory({ a: "text" });
  const manifest = { extraPathGrants: [{ path: "/data", hostPath, readOnly: true }] };
  await failsWith(open(t, manifest), "denied", /--read/);
  await failsWith(open(t, { entries: { etc: localDir({ src: "/etc" }) } }), "denied", /must lie under/);
  const session = await open(t, manifest, { write: hostPath });
  assert.equal(String(await session.readFile({ path: "/data/a" })), "text");
  assert.deepEqual(await session.listDir({ path: "/data" }), [{ name: "a", path: "/data/a", type: "file" }]);
  await failsWith(session.listDir({ path: "/data/a" }), "invalid", /Not a directory/);
  assert.match(await output(session, "touch /data/b"), /Read-only/);
  await assert.rejects(session.readFile({ path: "missing" }), sdk.SandboxWorkspaceReadNotFoundError);
});

test("runAs has only that user's rights, or is refused where the kernel cannot tell users apart", async (t) => {
  const entries = { private: file({ content: "x", permissions: 0o600 }), drop: dir({ permissions: "drwxrwxrwt" }) };
  const opening = open(t, { users: ["ann", "bob"], entries });
  if (process.getuid() !== 0) return failsWith(opening, "refused", /accounts/);
  const session = await opening;
  assert.equal(await output(session, "id -un", "ann"), "ann\n");
  await failsWith(session.readFile({ path: "private", runAs: "ann" }), "denied", /Permission denied/);
  assert.equal(String(await session.readFile({ path: "private" })), "x");
  const path = "drop/a b\n.txt";
  await session.createEditor("ann").createFile({ path, diff: "+one\n" });
  await session.createEditor("ann").updateFile({ path, diff: "@@\n-one\n+two\n" });
  await assert.rejects(session.createEditor("ann").createFile({ path, diff: "+again\n" }));
  await failsWith(session.createEditor("bob").deleteFile({ path }), "denied");
  assert.equal(String(await session.readFile({ path, runAs: "bob" })), "two");
  assert.deepEqual(await session.listDir({ path: "drop", runAs: "bob" }), [{ name: "a b\n.txt", path, type: "file" }]);
  await session.materializeEntry({ path: "drop/tree", entry: dir(), runAs: "bob" });
  assert.equal(await output(session, "stat -c %U drop/*"), "ann\nbob\n");
  assert((await session.directoryExists("drop", "bob")) && !(await session.pathExists("no", "bob")));
  await assert.rejects(session.readFile({ path: "no", runAs: "bob" }), sdk.SandboxWorkspaceReadNotFoundError);
});

test("a stored session resumes whole, without what is ephemeral", async (t) => {
  const store = new sdk.InMemoryRemoteSnapshotStore();
  for (const snapshot of [{ type: "local", baseDir: directory() }, { type: "remote", store }]) {
    const src = directory({ a: "1" });
    const entries = { src: localDir({ src }), key: file({ content: "first-secret", ephemeral: true }) };
    const environment = { KEPT: "yes", TOKEN: { value: "third-secret", ephemeral: true } };
    const client = new CordonSandboxClient({ snapshot });
    const session = await client.create({ manifest: { entries, environment } });
    await session.materializeEntry({ path: "late", entry: file({ content: "second-secret", ephemeral: true }) });
    await session.applyManifest(new sdk.Manifest({ environment: { ADDED: "too" } }));
    assert.equal(await output(session, "echo 2 >>src/a; ln -s /usr/bin/sh link; echo $ADDED"), "too\n");
    const stored = JSON.stringify(await client.serializeSessionState(session.state));
    assert.doesNotMatch(stored + Buffer.from(await session.persistWorkspace()), /secret/);
    await session.close();
    rmSync(src, { recursive: true });
    const other = new CordonSandboxClient({ snapshot });
    const resumed = closing(t, await other.resume(await other.deserializeSessionState(JSON.parse(stored))));
    assert.equal(await output(resumed, "echo * $KEPT $ADDED $TOKEN; cat src/a"), "link src yes too\n12\n");
  }
});

test("an archive replaces the workspace, and one that is refused changes nothing", async (t) => {
  const session = await open(t, { entries: { key: file({ content: "k", ephemeral: true }) } });
  await output(session, "touch a b");
  const archive = await session.persistWorkspace();
  await output(session, "rm a; touch c");
  await assert.rejects(session.hydrateWorkspace("not an archive"));
  await failsWith(session.hydrateWorkspace(archive, { archiveLimits: { maxMembers: 1 } }), "limit");
  assert.equal(await output(session, "echo *"), "b c key\n");
  await session.hydrateWorkspace(archive);
  assert.equal(await output(session, "echo *"), "a b key\n");
  const forged = { ...session.state, snapshot: { type: "local", id: "x", path: "/etc/x.tar.zst" } };
  await failsWith(new CordonSandboxClient().resume(forged), "invalid");
});

test("a run that waits for an approval goes on from its stored state", async () => {
  const parameters = { type: "object", properties: {}, required: [], additionalProperties: false };
  const tools = [tool({ name: "pay", description: "", parameters, needsApproval: true, execute: () => "paid" })];
  const model = await openaiModel(exec("echo 1 >n"), ["pay", {}], exec("cat n task"));
  const defaultManifest = { entries: { task: file({ content: "k" }) } };
  const agent = new SandboxAgent({ name: "test", model, tools, defaultManifest, runAs: "analyst" });
  const first = await run(agent, "go", { sandbox: { client: new CordonSandboxClient() } });
  const state = await RunState.fromString(agent, first.state.toString());
  state.approve(state.getInterruptions()[0]);
  assert.match((await run(agent, state, { sandbox: { client: new CordonSandboxClient() } })).finalOutput, /1\nk$/);
  assert.equal(readdirSync(SESSIONS).length, 1);
});

test("the SDK's skills, memory and compaction work", async (t) => {
  const src = directory({ "greet/SKILL.md": "---\nname: greet\ndescription: Greets.\n---\nSay hello.\n" });
  const notes = JSON.stringify({ rollout_slug: "greeting", rollout_summary: "It greeted.", raw_memory: "Be brief." });
  const phaseOneModel = new ScriptedModel([[assistantMessage(notes)]]);
  const phaseTwoModel = await openaiModel(exec("grep -h brief memories/raw_memories.md >memories/memory_summary.md"));
  const capabilities = (generate) => [
    ...sdk.Capabilities.default(),
    sdk.skills({ lazyFrom: localDirLazySkillSource(src) }),
    sdk.memory({ generate }),
  ];
  const snapshot = { type: "local", baseDir: directory() };
  const client = new CordonSandboxClient({ snapshot });
  const model = await openaiModel(["load_skill", { skill_name: "greet" }], exec("cat .agents/greet/SKILL.md"));
  const agent = new SandboxAgent({ name: "test", model, capabilities: capabilities({ phaseOneModel, phaseTwoModel }) });
  const first = await run(agent, "go", { sandbox: { client } });
  assert.match(first.finalOutput, /Say hello/);

  const [saved] = readdirSync(snapshot.baseDir);
  const session = await open(t, {});
  await session.hydrateWorkspace(readFileSync(`${snapshot.baseDir}/${saved}`));
  const later = await openaiModel(exec("true"));
  const history = [{ role: "user", content: "old" }, { type: "compaction", encrypted_content: "x" }];
  const second = new SandboxAgent({ name: "test", model: later, capabilities: capabilities(false) });
  await run(second, [...history, { role: "user", content: "new" }], { sandbox: { session } });
  assert.match(later.request.systemInstructions, /Be brief/);
  assert.equal(later.request.input[0].type, "compaction");
});
