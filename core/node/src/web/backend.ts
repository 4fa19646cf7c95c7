// The browser's backend: what it takes, what it refuses, and what it claims.
import { CordonError, messageOf, refuseUnknown } from "../errors.js";
import type { Backend, BackendLimits, ExecuteOptions } from "../executor.js";
import type { ResultFields } from "../result.js";
import { runInFrame } from "./frame.js";
import type { Job } from "./protocol.js";

export interface WebOptions {
  /** For Python: the address of a folder with the files of npm's `pyodide`. The page fetches them. */
  pyodide?: string | URL | undefined;
}

const LANGUAGES = new Map<string, Job["language"]>([
  ...["javascript", "js", "node", "nodejs"].map((name) => [name, "javascript"] as const),
  ...["python", "python3", "py"].map((name) => [name, "python"] as const),
]);
const PYODIDE_FILES = ["pyodide.mjs", "pyodide.asm.mjs", "pyodide.asm.wasm", "python_stdlib.zip", "pyodide-lock.json"];
const DEFAULT_OUTPUT = 1 << 20;
const LARGEST_OUTPUT = 1 << 28;

async function fetchPyodide(folder: string | URL | undefined): Promise<Job["files"]> {
  if (!folder) throw new CordonError("config", "Python needs the option `pyodide`: the address of its files");
  const base = new URL(String(folder).replace(/\/?$/, "/"), document.baseURI);
  async function get(name: string): Promise<[string, Blob]> {
    const address = new URL(name, base);
    try {
      const response = await fetch(address);
      // A single-page site answers every address with its page.
      const isPage = response.headers.get("Content-Type")?.startsWith("text/html");
      if (!response.ok || isPage) throw new Error(response.ok ? "it is a web page" : `status ${response.status}`);
      return [name, await response.blob()];
    } catch (failure) {
      throw new CordonError("unavailable", `fetch ${address.href}: ${messageOf(failure)}`);
    }
  }
  return Object.fromEntries(await Promise.all(PYODIDE_FILES.map(get)));
}

function planJob(code: string, options: ExecuteOptions & BackendLimits): Omit<Job, "files"> {
  const { language: name = "javascript", args = [], stdin = "", maxOutput = DEFAULT_OUTPUT, timeout = 0 } = options;
  const language = LANGUAGES.get(name.toLowerCase());
  if (typeof code !== "string") throw new CordonError("invalid", "give the code as a string");
  if (!language) throw new CordonError("unsupported", `a browser runs javascript and python, not '${name}'`);
  if (options.network) throw new CordonError("refused", "the web backend has no network to give");
  if (options.memory !== undefined) throw new CordonError("refused", "the web backend cannot enforce 'memory'");
  if (options.workdir !== undefined) throw new CordonError("unsupported", "the web backend has no workspace");
  if (language === "javascript" && (args.length > 0 || stdin)) {
    throw new CordonError("unsupported", "in a browser, only Python takes `args` and `stdin`");
  }
  if (typeof timeout !== "number" || !(timeout >= 0)) throw new CordonError("invalid", "timeout is in seconds");
  if (!Number.isInteger(maxOutput) || maxOutput < 0 || maxOutput > LARGEST_OUTPUT) {
    throw new CordonError("invalid", "maxOutput is a number of bytes, up to 256 MiB");
  }
  return { language, code, args, stdin, maxOutput: maxOutput || LARGEST_OUTPUT };
}

/** Runs each piece of code in a fresh worker, inside a sandboxed frame whose policy allows no network. */
export function webBackend(options: WebOptions = {}): Backend {
  refuseUnknown(options, ["pyodide"], "the web backend");
  const running = new Set<AbortController>();
  let pyodide: Promise<Job["files"]> | undefined;
  let isDisposed = false;

  function pyodideFiles(): Promise<Job["files"]> {
    return (pyodide ??= fetchPyodide(options.pyodide).catch((failure: unknown) => {
      pyodide = undefined;
      throw failure;
    }));
  }

  async function execute(code: string, given: ExecuteOptions & BackendLimits = {}): Promise<ResultFields> {
    if (typeof document === "undefined") throw new CordonError("unavailable", "the web backend needs a page");
    const job = planJob(code, given);
    const { timeout = 30, signal } = given;
    const files = job.language === "python" ? await pyodideFiles() : {};
    if (isDisposed) throw new CordonError("invalid", "the sandbox is closed");
    signal?.throwIfAborted();

    const stopper = new AbortController();
    signal?.addEventListener("abort", () => stopper.abort(), { signal: stopper.signal });
    running.add(stopper);
    try {
      const result = await runInFrame({ ...job, files }, timeout, stopper.signal);
      signal?.throwIfAborted();
      const enforced = ["files", "network", ...(timeout > 0 ? ["timeout"] : []), "process_tree"];
      const text = new TextDecoder();
      const streams = { stdout: text.decode(result.stdoutBytes), stderr: text.decode(result.stderrBytes) };
      return { ...result, ...streams, language: job.language, phase: "run", backend: "web", enforced };
    } finally {
      running.delete(stopper);
      stopper.abort();
    }
  }

  function dispose(): void {
    isDisposed = true;
    for (const stopper of running) stopper.abort();
  }

  return { execute, dispose };
}
