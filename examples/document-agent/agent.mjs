// An agent that works on documents. Its code runs in a sandbox, which has the user's files and no network.
import { mkdir, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { Agent, Runner, user } from "@openai/agents";
import { run, sandboxExec, sandboxReadFile, sandboxRun, WorkspaceContext } from "cordon-sandbox/openai-agents";

const INSTRUCTIONS = `You prepare documents from the user's files. Use only facts from those files, and say what they
leave open. Keep the originals as they are, and write results beside them. For a Word template with {{placeholders}},
\`python3 docx_fields.py\` lists and fills them and keeps the formatting. Read a result before you answer.`;

// Traces would send the documents to one more place.
const runner = new Runner({ tracingDisabled: true });

/** Puts a summary in place of all but the last turn. */
async function compact(history, model) {
  const last = history.findLastIndex((item) => item.role === "user");
  const summarizer = new Agent({ name: "Summarizer", model, instructions: "Keep every fact, decision and file name." });
  const { finalOutput } = await runner.run(summarizer, [...history.slice(0, last), user("Summarize all the above.")]);
  return [user(`A summary of our conversation so far:\n${finalOutput}`), ...history.slice(last)];
}

/** Answers one request, and gives the new history. `view` hears what happens. */
export async function takeTurn({ model, sandbox, name, out, compactAt }, { history, request, files, view, signal }) {
  if (JSON.stringify(history).length / 4 > compactAt && history.filter((item) => item.role === "user").length > 1) {
    history = await compact(history, model);
    view.note("compacted the conversation");
  }
  async function onFileOutput({ file_name, buffer }) {
    await mkdir(dirname(join(out, file_name)), { recursive: true });
    await writeFile(join(out, file_name), buffer);
    view.saved(file_name, join(out, file_name));
  }

  const tools = [sandboxRun({ ...sandbox, timeoutSecs: 120 }), sandboxExec(), sandboxReadFile()];
  const agent = new Agent({ name: "Clerk", instructions: INSTRUCTIONS, model, tools });
  const workspace = { inputFiles: files, sandboxName: name, onFileOutput, onWorkspaceSnapshot: view.tree };
  const options = WorkspaceContext({ ...workspace, runner, signal, stream: true, maxTurns: 40 });
  const result = await run(agent, [...history, user(request)], options);
  for await (const { name, data, item } of result) {
    if (data?.type === "output_text_delta") view.text(data.delta);
    if (name === "tool_called") view.tool(item.rawItem.name, item.rawItem.arguments);
    if (name === "tool_output") view.output(String(item.output));
  }
  return result.history;
}
