// The command line, and the session that it keeps.
import { randomUUID } from "node:crypto";
import { mkdir, readFile, rename, writeFile } from "node:fs/promises";
import { homedir } from "node:os";
import { basename, dirname, join } from "node:path";
import { parseArgs } from "node:util";
import { listNamed, removeNamed } from "cordon-sandbox";
import { takeTurn } from "./agent.mjs";
import { plainView } from "./plain.mjs";

const OPTIONS = {
  session: { type: "string" },
  out: { type: "string", default: "out" },
  image: { type: "string", default: "python:3.12-slim" },
  pip: { type: "string", default: "python-docx,openpyxl,pypdf" },
  host: { type: "boolean" },
  model: { type: "string" },
  scripted: { type: "boolean" },
  "compact-at": { type: "string", default: "60000" },
};
const STATE = join(process.env.XDG_STATE_HOME || join(homedir(), ".local/state"), "document-agent");
const fileOf = (session) => join(STATE, `${encodeURIComponent(session)}.json`);

/** A conversation is of no use once its files have been removed. */
async function loadHistory(session) {
  if (!(await listNamed()).some(({ name }) => name === session)) return [];
  const text = await readFile(fileOf(session), "utf8").catch((error) => {
    if (error.code !== "ENOENT") throw error;
  });
  return text ? JSON.parse(text).history : [];
}

async function saveHistory(session, history) {
  const file = fileOf(session);
  await mkdir(dirname(file), { recursive: true, mode: 0o700 });
  await writeFile(`${file}.new`, JSON.stringify({ format: 1, history }));
  await rename(`${file}.new`, file);
}

async function main() {
  const { values, positionals } = parseArgs({ options: OPTIONS, allowPositionals: true });
  if (!values.scripted && !process.env.OPENAI_API_KEY) throw new Error("set OPENAI_API_KEY, or try it with --scripted");
  if (!/^\d+$/.test(values["compact-at"])) throw new Error("--compact-at takes a number of tokens");
  const load = async (path) => ({ name: basename(path), data: await readFile(path) });
  let files = await Promise.all(positionals.map(load));
  files.push({ name: "docx_fields.py", data: await readFile(new URL("docx_fields.py", import.meta.url)) });
  const name = values.session ?? `documents-${randomUUID()}`;
  let history = await loadHistory(name);

  const model = values.scripted ? (await import("./scripted-model.mjs")).scriptedModel : values.model;
  const hasTerminal = process.stdin.isTTY && process.stdout.isTTY;
  const view = hasTerminal ? (await import("./terminal.mjs")).terminalView(values.session) : plainView();
  const image = { image: values.image, packages: values.pip.split(",").filter(Boolean), onProgress: view.note };
  const settings = { model, name, sandbox: values.host ? {} : image, out: values.out, compactAt: values["compact-at"] };
  const tree = (paths) => {
    files = []; // the sandbox has them now
    view.tree(paths);
  };

  view.tree(files.map((file) => file.name));
  for await (const { request, signal } of view.requests) {
    try {
      history = await takeTurn(settings, { history, request, files, signal, view: { ...view, tree } });
      if (values.session) await saveHistory(name, history);
    } catch (error) {
      view.error(error.message);
    }
  }
  if (!values.session && (await listNamed()).some((each) => each.name === name)) await removeNamed(name);
}

await main().catch((error) => {
  console.error(`document-agent: ${error.message}`);
  process.exitCode = 1;
});
