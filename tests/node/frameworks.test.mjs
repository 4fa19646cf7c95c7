import assert from "node:assert/strict";
import { test } from "node:test";
import { generateText, jsonSchema, stepCountIs } from "ai";
import { mandatorySandbox, Sandbox } from "cordon-sandbox";
import { sandboxTools } from "cordon-sandbox/ai";
import { CordonSandbox } from "cordon-sandbox/langchain";
import { createDeepAgent } from "deepagents";
import { createAgent, tool } from "langchain";
import { closing } from "./helpers.mjs";
import { aiModel, langchainModel } from "./models.mjs";

const PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==";
const GUARDED = [["wipe", {}], ["shell", { command: "pwd" }], ["read", {}]];
const messages = [{ role: "user", content: "go" }];

function checkGuarded({ outputs }) {
  assert.match(outputs[0], /denied/);
  assert.deepEqual(outputs.slice(1), ["/workspace\n[exit code 0]", "from the host"]);
}

test("Vercel's ai gets the tools that the policy allows, with their errors and pictures", async (t) => {
  const sandbox = closing(t, await Sandbox.open({ tools: { deny: "save_memory" } }));
  await sandbox.writeFile("a.png", Buffer.from(PIXEL, "base64"));
  const { tools, instructions } = closing(t, await sandboxTools({ sandbox }));
  const model = await aiModel(["exec_command", { cmd: "ls" }], ["read_file", {}], ["view_image", { path: "a.png" }]);
  const { steps } = await generateText({ model, tools, system: instructions, prompt: "go", stopWhen: stepCountIs(9) });
  assert(!("save_memory" in tools));
  assert.equal(steps[0].toolResults[0].output.data.stdout, "a.png\n");
  assert.equal(model.outputs[0], "a.png\n[exit code 0]");
  assert.match(model.outputs[1], /path/);
  assert.match(model.outputs[2], /image-data|file$/);
});

test("mandatorySandbox holds Vercel's tools, also those that stream", async (t) => {
  const guard = closing(t, mandatorySandbox({ deny: ["wipe"], requireSandbox: ["shell"] }));
  const inputSchema = jsonSchema({ type: "object" });
  async function* execute() {
    yield* ["working", "from the host"];
  }
  const own = { inputSchema, execute };
  const tools = guard.wrap({ wipe: { inputSchema, execute: () => "wiped" }, shell: own, read: own });
  const model = await aiModel(...GUARDED);
  await generateText({ model, tools, prompt: "go", stopWhen: stepCountIs(9) });
  checkGuarded(model);
});

test("a deep agent's own tools work in the sandbox", async (t) => {
  const backend = closing(t, await CordonSandbox.open({ timeout: 1 }));
  const file_path = "/workspace/src/a b.txt";
  const model = await langchainModel(
    ["write_file", { file_path, content: "one\ntwo\n" }],
    ["edit_file", { file_path, old_string: "two", new_string: "three" }],
    ["read_file", { file_path }],
    ["grep", { pattern: "three" }],
    ["glob", { pattern: "**/*.txt" }],
    ["ls", { path: "/" }],
    ["write_file", { file_path: "/usr/a", content: "" }],
    ["execute", { command: "echo a; echo b >&2; [[ 1 ]] && echo c; exit 3" }],
    ["execute", { command: "seq 100000 130000" }],
    ["read_file", (told) => ({ file_path: told.match(/\/large_tool_results\/[\w.-]+/)[0], offset: 20_000, limit: 1 })],
  );
  await createDeepAgent({ model, backend }).invoke({ messages });
  const [, , read, grep, glob, ls, refused, ran, , offloaded] = model.outputs;
  assert.match(read, /one\n.*three/);
  for (const found of [grep, glob]) assert(found.includes(file_path), found);
  assert.match(ls, /\/workspace\/src/);
  assert.match(refused, /permission_denied/);
  assert.match(ran, /^a\nb\nc\n[^]*3/);
  assert.match(offloaded, /120000/);
  const errors = (await backend.downloadFiles(["missing", "src"])).map((each) => each.error);
  assert.deepEqual(errors, ["file_not_found", "is_directory"]);
  assert.equal((await backend.execute("sleep 9")).exitCode, 124);
});

test("mandatorySandbox holds LangChain's tools", async (t) => {
  const guard = closing(t, mandatorySandbox({ deny: ["wipe"], requireSandbox: ["shell"] }));
  const make = (name) => tool(() => "from the host", { name, schema: { type: "object", properties: {} } });
  const model = await langchainModel(...GUARDED);
  await createAgent({ model, tools: guard.wrap(["wipe", "shell", "read"].map(make)) }).invoke({ messages });
  checkGuarded(model);
});
