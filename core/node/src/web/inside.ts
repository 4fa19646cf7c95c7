// What runs in the frame and in its worker. Each function is sent there as text, so it may use only its arguments and
// the globals of that place.
import type { Host, Job, Report, Stream } from "./protocol.js";

type Runner = (job: Job, host: Host) => Promise<void>;

/** The frame only starts the worker, which takes on its origin and its policy. */
export function inFrame(): void {
  onmessage = ({ source, data, ports }: MessageEvent<{ script: string; job: Job }>) => {
    if (source !== parent) return;
    onmessage = null;
    const worker = new Worker(URL.createObjectURL(new Blob([data.script], { type: "text/javascript" })));
    worker.postMessage(data.job, [...ports]);
  };
}

export function inWorker(runners: Record<Job["language"], Runner>): void {
  function makeHost(job: Job, send: (report: Report) => void): Host {
    const PAUSE_MS = 100;
    const encoder = new TextEncoder();
    const blank = (): { total: number; held: Uint8Array[]; size: number; sentAt: number } => {
      return { total: 0, held: [], size: 0, sentAt: 0 };
    };
    const streams = { stdout: blank(), stderr: blank() };

    function flush(stream: Stream): void {
      const state = streams[stream];
      const bytes = new Uint8Array(state.size);
      let at = 0;
      for (const piece of state.held) {
        bytes.set(piece, at);
        at += piece.length;
      }
      if (bytes.length > 0) send({ type: "output", stream, bytes });
      Object.assign(state, { held: [], size: 0, sentAt: Date.now() });
    }

    // Within the cap, all goes at once, in case the code then hangs. Past it, only the end does, now and then.
    function write(stream: Stream, data: string | Uint8Array): void {
      const state = streams[stream];
      const bytes = typeof data === "string" ? encoder.encode(data) : data.slice();
      const wasWithin = state.total <= job.maxOutput;
      state.total += bytes.length;
      state.held.push(bytes);
      state.size += bytes.length;
      if (wasWithin || Date.now() - state.sentAt > PAUSE_MS) return flush(stream);
      if (state.size < 2 * job.maxOutput) return;
      let dropped = 0;
      while (state.size - (state.held[dropped]?.length ?? Infinity) >= job.maxOutput) {
        state.size -= state.held[dropped++]?.length ?? 0;
      }
      state.held.splice(0, dropped);
    }

    function end(exitCode: number): void {
      flush("stdout");
      flush("stderr");
      send({ type: "ended", exitCode });
    }

    return { write, end, start: () => send({ type: "started" }) };
  }

  async function serve({ data: job, ports: [port] }: MessageEvent<Job>): Promise<void> {
    onmessage = null;
    if (!port) return;
    const send = port.postMessage.bind(port);
    try {
      // This address needs no network, and the policy forbids it too.
      const isOpen = await fetch("data:,").catch(() => false);
      if (isOpen) throw new Error("this browser does not put a frame's workers under its policy");
      await runners[job.language](job, makeHost(job, send));
    } catch (failure) {
      send({ type: "failed", message: String(failure) });
    }
  }

  onmessage = (event: MessageEvent<Job>) => void serve(event);
}

export async function runPython(job: Job, host: Host): Promise<void> {
  interface Pyodide {
    setStdout(options: object): void;
    setStderr(options: object): void;
    setStdin(options: object): void;
    runPythonAsync(code: string, options: object): Promise<number>;
    toPy(value: object): object;
  }
  type Module = { loadPyodide(options: object): Promise<Pyodide>; default: unknown };
  const DRIVER = `
import __main__, linecache, sys, traceback
from pyodide.code import eval_code_async

sys.argv = ["main.py", *args]
__main__.__file__ = "main.py"
status = 0
try:
    await eval_code_async(code, vars(__main__), filename="main.py", return_mode="none", dedent=False)
except SystemExit as ending:
    status = ending.code or 0
    if not isinstance(status, int):
        print(status, file=sys.stderr)
        status = 1
except BaseException as failure:
    linecache.cache["main.py"] = len(code), None, code.splitlines(True), "main.py"
    frames = failure.__traceback__
    while frames and frames.tb_frame.f_code.co_filename != "main.py":
        frames = frames.tb_next
    traceback.print_exception(failure.with_traceback(frames))
    status = 1
for stream in sys.__stdout__, sys.__stderr__:
    if not stream.closed:
        stream.flush()
status & 255
`;

  // Made from text, so that no bundler rewrites it.
  const load = (0, eval)("(address) => import(address)") as (address: string) => Promise<Module>;
  const file = (name: string, type: string): Blob => new Blob([job.files[name] ?? ""], { type });
  const module = (name: string): Promise<Module> => load(URL.createObjectURL(file(name, "text/javascript")));

  // Pyodide fetches the rest of its files, and the page has brought them.
  const ownFetch = fetch;
  const indexURL = "https://pyodide.invalid/";
  globalThis.fetch = async (address) => {
    return new Response(file(new URL(address as string).pathname.slice(1), "application/wasm"));
  };
  const createPyodideModule = (await module("pyodide.asm.mjs")).default;
  const pyodide = await (await module("pyodide.mjs")).loadPyodide({ indexURL, createPyodideModule });
  globalThis.fetch = ownFetch;

  const sink = (stream: Stream): object => ({
    write(bytes: Uint8Array): number {
      host.write(stream, bytes);
      return bytes.length;
    },
  });
  let input = new TextEncoder().encode(job.stdin);
  function read(into: Uint8Array): number {
    const piece = input.subarray(0, into.length);
    into.set(piece);
    input = input.subarray(piece.length);
    return piece.length;
  }

  pyodide.setStdout(sink("stdout"));
  pyodide.setStderr(sink("stderr"));
  pyodide.setStdin({ read });
  const globals = pyodide.toPy({ code: job.code.replace(/^\ufeff/, ""), args: job.args });
  host.start();
  try {
    host.end(await pyodide.runPythonAsync(DRIVER, { globals }));
  } catch (failure) {
    // The interpreter itself has ended, as by os._exit().
    const { status } = Object(failure) as { status?: number };
    if (status === undefined) host.write("stderr", `${String(failure)}\n`);
    host.end(status ?? 1);
  }
}
