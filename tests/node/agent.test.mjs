import assert from "node:assert/strict";
import { text } from "node:stream/consumers";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { Agent, run as runWithSdk, Runner, tool } from "@openai/agents";
import { listNamed, listRunning, mandatorySandbox } from "cordon-sandbox";
import * as cordon from "cordon-sandbox/openai-agents";
import { closing, failsWith, serve, until } from "./helpers.mjs";
import { openaiModel } from "./models.mjs";

const { run, sandboxExec, sandboxListFiles, sandboxReadFile, sandboxRun, sandboxWriteFile, WorkspaceContext } = cordon;
const parameters = { type: "object", properties: {}, required: [], additionalProperties: false };
const exec = (command) => ["sandbox_exec", { command }];

async function agentWith(options, ...calls) {
  const tools = [sandboxRun(options), sandboxExec(), sandboxReadFile(), sandboxWriteFile(), sandboxListFiles()];
  return new Agent({ name: "test", tools, model: await openaiModel(...calls) });
}

/** Slow, so that a test sees whether it was waited for. */
function collector() {
  const files = {};
  const onFileOutput = ({ file_name, buffer }) => sleep(20).then(() => (files[file_name] = String(buffer)));
  return { files, onFileOutput };
}

test("files go in, every tool works on them, and only new and changed ones come back", async () => {
  const agent = await agentWith(
    {},
    ["sandbox_list_files", {}],
    ["sandbox_run", { code: "print(open('a.bin', 'rb').read().hex()); open('deep/b.txt', 'w').write('B')" }],
    ["sandbox_write_file", { path: "new/c.txt", content: "C" }],
    ["sandbox_read_file", { path: "~x", offset: null }],
    ["sandbox_read_file", { path: "missing" }],
    exec("rm gone; ln -s /etc/passwd link; ls -l ./~ | wc -l"),
  );
  const { files, onFileOutput } = collector();
  const inputFiles = [
    { name: "a.bin", data: new Uint8Array([0, 255]).buffer },
    new File(["b"], "deep/b.txt"),
    { name: "~", data: "" },
    { name: "~x", data: new Blob(["tilde"]) },
    { name: "gone", data: Buffer.from("x") },
  ];
  let tree;
  const onWorkspaceSnapshot = (paths) => (tree = paths);
  await run(agent, "go", WorkspaceContext({ inputFiles, onFileOutput, onWorkspaceSnapshot }));
  const [listing, ran, , read, missing] = agent.model.outputs;
  assert.match(listing, /deep\/b.txt/);
  assert.equal(ran, "00ff\n[exit code 0]");
  assert.match(read, /tilde/);
  assert.match(missing, /^Error: .*missing/);
  assert.deepEqual(files, { "deep/b.txt": "B", "new/c.txt": "C" });
  assert.deepEqual(tree, ["a.bin", "deep/b.txt", "link", "new/c.txt", "~", "~x"]);
  assert.deepEqual(await listRunning(), []);
});

test("runs of one agent at the same time share nothing, and keep the caller's context", async () => {
  const shared = [sandboxRun({ persist: true }), sandboxExec()];
  const who = tool({ name: "who", description: "", parameters, execute: (_, { context }) => context.id });
  const runs = ["a", "b", "c"].map(async (id) => {
    const model = await openaiModel(["who", {}], exec("sleep 0.05; ls"));
    const agent = new Agent({ name: "test", tools: [...shared, who], model });
    const options = { ...WorkspaceContext({ inputFiles: [{ name: id, data: "" }] }), context: { id } };
    await run(agent, "go", { ...options, runner: new Runner() });
    assert.deepEqual(model.outputs, [id, `${id}\n[exit code 0]`]);
  });
  await Promise.all(runs);
});

test("a name keeps the files for a later turn", async () => {
  const { files, onFileOutput } = collector();
  const options = { inputFiles: [{ name: "n", data: "1" }], sandboxName: "chat", onFileOutput };
  await run(await agentWith({}, exec("printf 2 >>n; touch once")), "go", WorkspaceContext(options));
  delete files.once;
  await run(await agentWith({}, exec("printf 3 >>n")), "go", WorkspaceContext({ ...options, skipInputSeed: true }));
  assert.deepEqual(files, { n: "123" });
  assert.equal((await listNamed())[0].inUse, false);
});

test("a stream ends, by every way of waiting, only once the files are back", async () => {
  const ways = [
    (result) => result.completed,
    (result) => text(result.toTextStream()),
    (result) => text(result.toTextStream({ compatibleWithNodeStreams: true })),
    (result) => result.toStream().pipeTo(new WritableStream()),
    async (result) => {
      for await (const event of result) if (event.name === "tool_output") break;
    },
  ];
  for (const wait of ways) {
    const { files, onFileOutput } = collector();
    const agent = await agentWith({}, exec("printf x >made"));
    await wait(await run(agent, "go", WorkspaceContext({ stream: true, onFileOutput })));
    assert.deepEqual([files, await listRunning()], [{ made: "x" }, []]);
  }
});

test("a run that fails or is aborted still hands its files back", async () => {
  for (const stream of [false, true]) {
    const { files, onFileOutput } = collector();
    const agent = await agentWith({}, exec("printf x >made"), exec("true"));
    const consume = (result) => text(result.toTextStream());
    const failing = run(agent, "go", WorkspaceContext({ stream, onFileOutput, maxTurns: 1 }));
    await assert.rejects(failing.then(consume), /Max/);
    assert.deepEqual(files, { made: "x" });

    const stopper = new AbortController();
    const slow = await agentWith({}, exec("printf y >half"), exec("sleep 99"));
    const running = run(slow, "go", WorkspaceContext({ stream, onFileOutput, signal: stopper.signal }));
    await until(() => slow.model.outputs.length === 1);
    await sleep(30);
    stopper.abort();
    await running.then((result) => result.completed).catch(() => {});
    assert.deepEqual([files.half, await listRunning()], ["y", []]);
  }
});

test("a file that cannot be saved fails the run, and costs no other", async () => {
  const saved = [];
  const onFileOutput = ({ file_name }) => (file_name === "a" ? Promise.reject(Error("full")) : saved.push(file_name));
  await assert.rejects(run(await agentWith({}, exec("touch a b")), "go", WorkspaceContext({ onFileOutput })), /full/);
  assert.deepEqual(saved, ["b"]);
});

test("a run that waits for an approval goes on with its files", async () => {
  const agent = await agentWith({}, exec("printf 2 >>n"), ["pay", {}], exec("cat n"));
  agent.tools.push(tool({ name: "pay", description: "", parameters, needsApproval: true, execute() {} }));
  const options = WorkspaceContext({ inputFiles: [{ name: "n", data: "1" }] });
  const { state, interruptions } = await run(agent, "go", options);
  state.approve(interruptions[0]);
  assert.equal((await run(agent, state, options)).finalOutput, "12\n[exit code 0]");
  assert.deepEqual(await listRunning(), []);
});

test("the options bind every tool: the network, secrets, the timeout and the interpreter", async (t) => {
  const port = await serve(t, (request, response) => response.end("hello"));
  const answer = async (options, call) => (await run(await agentWith(options, call), "go")).finalOutput;
  const direct = exec(`curl -s http://127.0.0.1:${port}`);
  assert.doesNotMatch(await answer({}, direct), /hello/);
  assert.match(await answer({ network: true }, direct), /hello/);
  const network = { allow: [`api.test:${port}`], resolve: { "api.test": "127.0.0.1" } };
  assert.match(await answer({ network }, exec(`curl -s http://api.test:${port}`)), /hello/);
  const secrets = [{ env: "KEY", value: "the-real-value-of-it", host: "api.test" }];
  assert.doesNotMatch(await answer({ secrets }, exec('test "$KEY" && env')), /the-real-value|exit code 1/);
  assert.match(await answer({ timeoutSecs: 0.1 }, exec("sleep 9")), /exit code 124/);
  assert.match(await answer({ interpreter: "node" }, ["sandbox_run", { code: "console.log(1 + 1)" }]), /^2/);
  assert.match(await answer({ interpreter: "/bin/cat" }, ["sandbox_run", { code: "any text" }]), /^any text/);
  assert.throws(() => sandboxRun({ secrets: [{ env: "KEY", value: undefined, host: "a.test" }] }), /no value/);
});

test("what would lose a file or weaken a setting is refused", async () => {
  const agent = await agentWith({}, ["sandbox_run", { code: "" }]);
  for (const names of [["../a"], ["/etc/a"], ["a", "./a"]]) {
    const inputFiles = names.map((name) => ({ name, data: "" }));
    await failsWith(run(agent, "go", WorkspaceContext({ inputFiles })), "invalid", /input/);
  }
  await failsWith(run(agent, "go", { context: WorkspaceContext({}) }), "config", /options/);
  for (const options of [WorkspaceContext({ onFileOutputs() {} }), { inputFiles: [] }]) {
    await failsWith(run(agent, "go", options), "invalid", /misspelt/);
  }
  await assert.rejects(runWithSdk(agent, "go", WorkspaceContext({})), /needs the run\(\)/);
  const wide = await agentWith({ network: true }, ["narrow", { input: "go" }]);
  await failsWith(run(wide.clone({ handoffs: [agent] }), "go"), "config", /same settings/);
  const narrow = await agentWith({}, ["sandbox_run", { code: "print('it ran')" }]);
  wide.tools.push(narrow.asTool({ toolName: "narrow" }));
  assert.doesNotMatch((await run(wide, "go")).finalOutput, /it ran/);
  assert.deepEqual(await listRunning(), []);
});

test("under the SDK's own run(), only `persist` keeps files between calls", async (t) => {
  for (const persist of [false, true]) {
    const calls = ["touch a", "ls"].map((code) => ["sandbox_run", { code }]);
    const agent = await agentWith({ persist, interpreter: "bash" }, ...calls);
    closing(t, agent.tools[0]);
    assert.equal((await runWithSdk(agent, "go")).finalOutput, persist ? "a\n[exit code 0]" : "[exit code 0]");
  }
});

test("mandatorySandbox holds the SDK's tools", async (t) => {
  const make = (name) => tool({ name, description: "", parameters, execute: () => "from the host" });
  const guard = closing(t, mandatorySandbox({ deny: ["wipe"], requireSandbox: ["shell"] }));
  const model = await openaiModel(["wipe", {}], ["shell", { command: "pwd" }], ["read", {}]);
  await runWithSdk(new Agent({ name: "test", model, tools: guard.wrap(["wipe", "shell", "read"].map(make)) }), "go");
  assert.match(model.outputs[0], /denied/);
  assert.deepEqual(model.outputs.slice(1), ["/workspace\n[exit code 0]", "from the host"]);
});
