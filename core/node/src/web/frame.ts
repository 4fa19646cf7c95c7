// One run, in a frame of its own. The frame has no origin, so it cannot reach the page or its storage, and its policy
// allows no address. The code runs in the frame's worker, which has no document to navigate, and ends with the frame.
import { CordonError } from "../errors.js";
import type { ResultFields } from "../result.js";
import { Capture } from "./capture.js";
import { inFrame, inWorker, runPython } from "./inside.js";
import { formatLine, runJavaScript } from "./javascript.js";
import type { Job, Report } from "./protocol.js";

const POLICY = "default-src 'none'; script-src 'unsafe-inline' 'unsafe-eval' blob:; worker-src blob:";
const START_SECONDS = { javascript: 10, python: 120 };
const LONGEST_TIMER_MS = 2 ** 31 - 1;

// A bundler that keeps functions' names puts calls of __name() into their text.
const PRELUDE = "const __name = (named) => named;";
const FRAME = `<!doctype html><meta http-equiv="Content-Security-Policy" content="${POLICY}">
<script>${PRELUDE} (${inFrame.toString()})()</script>`;
const WORKER = `${PRELUDE} (${inWorker.toString()})({
  javascript: (job, host) => (${runJavaScript.toString()})(job, host, ${formatLine.toString()}),
  python: ${runPython.toString()},
})`;

function openFrame(job: Job, port: MessagePort): HTMLIFrameElement {
  const frame = document.createElement("iframe");
  frame.setAttribute("sandbox", "allow-scripts");
  frame.style.display = "none";
  frame.srcdoc = FRAME;
  frame.onload = () => frame.contentWindow?.postMessage({ script: WORKER, job }, "*", [port]);
  return document.documentElement.appendChild(frame);
}

type Ending = Pick<ResultFields, "exitCode" | "outcome">;

/** The timeout starts once the runtime is ready. An abort gives the outcome "cancelled". */
export async function runInFrame(job: Job, seconds: number, signal: AbortSignal): Promise<ResultFields> {
  const streams = { stdout: new Capture(job.maxOutput), stderr: new Capture(job.maxOutput) };
  const { port1: port, port2: inner } = new MessageChannel();
  const frame = openFrame(job, inner);
  let timer: ReturnType<typeof setTimeout> | undefined;
  let started: number | undefined;

  function watch(end: (ending: Ending) => void, fail: (failure: CordonError) => void): void {
    const silence = "the sandbox's frame did not start; the page's own Content-Security-Policy may forbid it";
    timer = setTimeout(() => fail(new CordonError("unavailable", silence)), START_SECONDS[job.language] * 1000);
    signal.addEventListener("abort", () => end({ outcome: "cancelled", exitCode: 137 }));

    function start(): void {
      started = performance.now();
      clearTimeout(timer);
      const expire = (): void => end({ outcome: "timeout", exitCode: 124 });
      if (seconds > 0) timer = setTimeout(expire, Math.min(seconds * 1000, LONGEST_TIMER_MS));
    }

    port.onmessage = ({ data }: MessageEvent<unknown>) => {
      const report = Object(data) as Report;
      if (started === undefined) {
        if (report.type === "started") start();
        else if (report.type === "failed") fail(new CordonError("unavailable", report.message));
      } else if (report.type === "output" && report.bytes instanceof Uint8Array) {
        streams[report.stream === "stdout" ? "stdout" : "stderr"].add(report.bytes);
      } else {
        const hasStatus = report.type === "ended" && Number.isInteger(report.exitCode);
        end({ outcome: "exited", exitCode: hasStatus ? report.exitCode : 1 });
      }
    };
  }

  try {
    const ending = await new Promise<Ending>(watch);
    return {
      ...ending,
      stdoutBytes: streams.stdout.bytes(),
      stderrBytes: streams.stderr.bytes(),
      truncated: streams.stdout.truncated || streams.stderr.truncated,
      executionTimeMs: started === undefined ? 0 : performance.now() - started,
    };
  } finally {
    clearTimeout(timer);
    port.close();
    frame.remove();
  }
}
