// An agent that works on documents. Its code runs in a sandbox, which has the user's files and no network.
import { existsSync, mkdirSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { parseArgs } from "node:util";
import { Agent, Runner, user } from "@openai/agents";
import { removeNamed } from "cordon-sandbox";
import { run, sandboxExec, sandboxRun, WorkspaceContext } from "cordon-sandbox/openai-agents";
import { converse, show, showFiles } from "./terminal.mjs";

process.on("uncaughtException", (error) => {
  console.error(`document-agent: ${error.message}`);
  process.exit(1);
});
const [text, flag] = [{ type: "string" }, { type: "boolean" }];
const options = { session: text, out: text, image: text, pip: text, model: text, host: flag, scripted: flag };
const { values, positionals } = parseArgs({ options: { ...options, "compact-at": text }, allowPositionals: true });
const { session, out = "out", image = "python:3.12-slim", pip = "python-docx,openpyxl,pypdf" } = values;
const compactAt = Number(values["compact-at"] ?? 60_000);
if (Number.isNaN(compactAt)) throw new Error("--compact-at takes a number of tokens");
if (!values.scripted && !process.env.OPENAI_API_KEY) throw new Error("set OPENAI_API_KEY, or try it with --scripted");
const model = values.scripted ? (await import("./scripted-model.mjs")).scriptedModel : values.model;

const instructions = `You prepare documents from the user's files. Use only their facts, and say what they leave open.
Write results beside the originals, and read them back. \`python3 docx_fields.py\` fills a Word file's {{fields}}.`;
const system = { image, packages: pip.split(",").filter(Boolean), onProgress: (line) => show("note", line) };
const tools = [sandboxRun({ ...(values.host ? {} : system), timeoutSecs: 120 }), sandboxExec()];
const agent = new Agent({ name: "Clerk", instructions, model, tools });
const runner = new Runner({ tracingDisabled: true }); // traces would send the documents to one more place
const sandboxName = session ?? `documents-${process.pid}-${Date.now()}`;
const chat = `${sandboxName}.chat.json`;
let history = existsSync(chat) ? JSON.parse(readFileSync(chat)).history : [];
let inputFiles = positionals.map((path) => ({ name: basename(path), data: readFileSync(path) }));
inputFiles.push({ name: "docx_fields.py", data: readFileSync(new URL("docx_fields.py", import.meta.url)) });

function save(path, content) {
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(`${path}.${process.pid}`, content);
  renameSync(`${path}.${process.pid}`, path);
}

function onFileOutput({ file_name, buffer }) {
  save(join(out, file_name), buffer);
  show("saved", join(out, file_name));
}

function onWorkspaceSnapshot(paths) {
  inputFiles = []; // the sandbox has them now
  showFiles(paths);
}

showFiles(inputFiles.map(({ name }) => name));
await converse(async (request, signal) => {
  if (history.length > 0 && JSON.stringify(history).length / 4 > compactAt) {
    const summarize = [...history, user("Summarize all the above. Keep every fact, decision and file name.")];
    const { finalOutput } = await runner.run(agent.clone({ tools: [] }), summarize, { signal });
    history = [user(`A summary of our conversation so far:\n${finalOutput}`)];
    show("note", "compacted the conversation");
  }
  const workspace = { sandboxName, inputFiles, onFileOutput, onWorkspaceSnapshot };
  const context = WorkspaceContext({ ...workspace, runner, signal, stream: true, maxTurns: 40 });
  const result = await run(agent, [...history, user(request)], context);
  for await (const { name, data, item } of result) {
    if (data?.type === "output_text_delta") show("text", data.delta);
    if (name === "tool_called") show("tool", `${item.rawItem.name} ${item.rawItem.arguments}`);
    if (name === "tool_output") show("output", item.output);
  }
  signal.throwIfAborted(); // half a turn must not enter the history
  history = result.history;
  if (session) save(chat, JSON.stringify({ format: 1, history }));
});
if (!session && inputFiles.length === 0) await removeNamed(sandboxName);
