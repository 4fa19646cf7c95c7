import assert from "node:assert/strict";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { createSandbox, mandatorySandbox, Policy, Sandbox, sandboxTool, Tools } from "cordon-sandbox";
import { closing, failsWith, seeded } from "./helpers.mjs";

test("a policy decides about tools and hosts, and only a validator's silence allows a call", async () => {
  const heard = [];
  const verdicts = [undefined, "too much", true, false, null, ""];
  const policy = new Policy({
    tools: { deny: ["delete_*"] },
    network: { allow: ["*.example.com"] },
    validators: { pay: async (tool, { index }) => verdicts[index], odd: () => JSON.parse("{") },
    listener: (event) => heard.push(event.subject),
  });
  assert.equal((await policy.checkTool("delete_all")).reason, "denied");
  assert.deepEqual(heard, ["delete_all"]);
  const decisions = await Promise.all(verdicts.map((_, index) => policy.checkTool("pay", { index })));
  assert.deepEqual(decisions.map((each) => each.allowed), [true, false, false, false, false, false]);
  assert.match(decisions[1].message, /too much/);
  assert.equal((await policy.checkTool("odd", {})).reason, "validator");
  assert.equal((await policy.checkHost("a.example.com", { port: 443 })).allowed, true);
  assert.equal((await policy.checkHost("example.net")).allowed, false);
  assert.throws(() => new Policy({ tools: { alow: [] } }), /alow/);
});

test("the tools run, report progress, abort, and keep a policy that nothing else does", async (t) => {
  const validators = { write_file: (tool, { path }) => (path === "no" ? "not that file" : undefined) };
  const tools = closing(t, await Tools.open({ policy: new Policy({ validators }), tools: { deny: "view_image" } }));
  globalThis.gc();
  await sleep(10);
  assert(!(await tools.definitions()).some((each) => each.name === "view_image"));
  assert.match(await tools.instructions(), /workspace/);
  await failsWith(tools.call("write_file", { path: "no", content: "" }), "denied", /not that file/);
  await tools.call("write_file", '{"path": "yes", "content": "text"}');
  const heard = [];
  const progress = (line) => heard.push(line);
  const reply = await tools.call("exec_command", { cmd: "cat yes; sleep 0.3" }, { progress });
  assert.deepEqual([reply.data.stdout, reply.status, heard], ["text", 0, ["text"]]);
  const signal = AbortSignal.timeout(50);
  await assert.rejects(tools.call("exec_command", { cmd: "sleep 99" }, { signal }), { name: "TimeoutError" });
});

test("a tool waits for a yes, and an exception is a no", async (t) => {
  const answers = [() => true, () => JSON.parse("{"), () => "yes"];
  const tools = closing(t, await Tools.open({ tools: { ask: "list_files" }, onQuestion: () => answers.shift()() }));
  assert.equal((await tools.call("list_files")).status, 0);
  while (answers.length) await failsWith(tools.call("list_files"), "denied");
});

test("tools on a sandbox close with it", async () => {
  const sandbox = await Sandbox.open();
  const tools = await Tools.open({ sandbox });
  const waiting = tools.call("exec_command", { cmd: "sleep 99" });
  const late = Tools.open({ sandbox });
  await sandbox.close();
  await Promise.allSettled([waiting]);
  for (const each of [tools, await late]) await failsWith(each.call("list_files"), "invalid", /closed/);
});

test("createSandbox runs JavaScript with no network, and keeps its files", async (t) => {
  const sandbox = closing(t, createSandbox());
  const first = await sandbox.execute('require("fs").writeFileSync("a", "42")');
  assert.deepEqual([first.language, first.enforced.includes("network")], ["javascript", true]);
  assert.equal((await sandbox.execute("cat a", { language: "bash" })).stdout, "42");
  assert.equal((await sandbox.execute("for (;;);", { timeout: 0.2 })).outcome, "timeout");
  await failsWith(sandbox.execute("1", { network: true }), "invalid", /network/);
  await sandbox.dispose();
  await failsWith(sandbox.execute("1"), "invalid", /closed/);
});

test("any object with two methods is a backend, and is credited with nothing", async () => {
  const calls = [];
  const execute = (...given) => calls.push(given) && { stdout: "é", exitCode: 0 };
  const backend = { execute, dispose: () => calls.push("disposed") };
  const sandbox = createSandbox({ backend, timeout: undefined });
  const result = await sandbox.execute("code");
  assert.deepEqual([result.ok, result.stdout, result.stderr, result.enforced], [true, "é", "", []]);
  await Promise.all([sandbox.dispose(), sandbox.dispose()]);
  assert.deepEqual(calls, [["code", { language: "javascript", timeout: 30, network: false }], "disposed"]);
  assert.throws(() => createSandbox({ backend, allowHosts: ["example.com"] }), /allowHosts/);
  assert.throws(() => createSandbox({ backend: { execute } }), /dispose/);
});

test("sandboxTool answers in text, and takes no policy from the model", async (t) => {
  const tool = closing(t, sandboxTool({ language: "bash", timeout: 0.3 }));
  assert.equal(await tool.execute({ code: "echo a; echo b >&2; exit 2" }), "a\n[stderr]\nb\n[exit code 2]");
  assert.match(await tool.execute({ code: "sleep 9", timeout: 99 }), /\[timeout\]/);
  assert((await tool.execute({ code: "seq 99999" })).length < 41_000);
});

test("mandatorySandbox denies, asks, validates and diverts each call", async (t) => {
  const ran = [];
  const make = (name) => ({ name, execute: async () => ran.push(name) && "from the host" });
  const guard = mandatorySandbox({
    allow: ["shell", "pay", "read", "delete"],
    deny: ["delete"],
    ask: ["pay"],
    requireSandbox: ["shell"],
    validators: { shell: (tool, { command }) => (command === "reboot" ? "never" : undefined) },
    onQuestion: async ({ detail }) => JSON.parse(detail).amount < 10,
  });
  closing(t, guard);
  const [shell, pay, read, remove, other] = guard.wrap(["shell", "pay", "read", "delete", "other"].map(make));
  assert.equal(await shell.execute({ command: "pwd" }), "/workspace\n[exit code 0]");
  assert.equal(await shell.execute({ code: "console.log(1)" }), "1\n[exit code 0]");
  await failsWith(shell.execute({ command: "reboot" }), "denied", /never/);
  await failsWith(shell.execute({ query: "pwd" }), "denied", /tools.routes/);
  await failsWith(pay.execute({ amount: 500 }), "denied");
  await failsWith(remove.execute({}), "denied");
  await failsWith(other.execute({}), "denied");
  assert.deepEqual([await pay.execute({ amount: 5 }), await read.execute()], ["from the host", "from the host"]);
  assert.deepEqual(ran, ["pay", "read"]);
  assert.equal((await guard.check("shell")).mustSandbox, true);
  await failsWith(guard.wrap({ delete: make("read") }).delete.execute({}), "denied");
  assert.throws(() => guard.wrap([{ type: "hosted_tool", name: "search" }]), /no body/);
  assert.throws(() => mandatorySandbox({ requiresSandbox: ["shell"] }), /requiresSandbox/);

  const random = seeded(7);
  const word = () => Array.from({ length: random(6) }, () => "a'\"\\$` \n*;é"[random(11)]).join("");
  const words = Array.from({ length: 200 }, word);
  assert.equal(await shell.execute({ cmd: ["printf", "%s|", ...words] }), `${words.join("|")}|\n[exit code 0]`);
});
