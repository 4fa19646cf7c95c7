// How a command ended. Browsers load this file too.

export type Outcome = "exited" | "signaled" | "timeout" | "cpu_timeout" | "out_of_memory" | "cancelled";

export interface Denial {
  kind: "limit" | "file" | "network";
  target: string;
  reason: string;
}

export interface Change {
  path: string;
  change: "added" | "modified" | "deleted";
  size: number;
}

/** What a cell displayed, or its last value. Pictures are in base64. */
export interface CellValue {
  text?: string;
  html?: string;
  png?: string;
  lastValue?: boolean;
  [format: string]: unknown;
}

/** The result object of docs/commands.md, in camel case. */
export interface Result {
  ok: boolean;
  /** Bytes that are not UTF-8 show as U+FFFD; `stdoutBytes` has them. */
  stdout: string;
  stderr: string;
  stdoutBytes: Uint8Array;
  stderrBytes: Uint8Array;
  exitCode: number;
  outcome: Outcome;
  signal?: number;
  truncated: boolean;
  executionTimeMs: number;
  executionId: string;
  language?: string;
  phase?: "compile" | "run";
  backend: string;
  enforced: string[];
  usage: { cpuMs: number; peakMemory: number };
  denied: Denial[];
  /** Only if they were asked for, and could be found. */
  changes?: Change[];
  held: { path: string; reason: string }[];
  heldId?: string;
  context?: string;
  results: CellValue[];
  stateLost?: boolean;
}

export type ResultFields = Partial<Result> & Pick<Result, "exitCode">;

const decoder = new TextDecoder("utf-8", { ignoreBOM: true });

const DECODED_AT_ONCE = 4 << 20;

/** Long output is decoded at first use. It may be binary, or too long for any string. */
function textOf(bytes: Uint8Array): PropertyDescriptor {
  if (bytes.length <= DECODED_AT_ONCE) return { value: decoder.decode(bytes) };
  let text: string | undefined;
  return { get: () => (text ??= decoder.decode(bytes)) };
}

/** Fills in what a backend left out. It claims no guarantee that the backend did not. */
export function makeResult(fields: ResultFields, stdoutBytes: Uint8Array, stderrBytes: Uint8Array): Result {
  const result = {
    outcome: "exited" as const,
    truncated: false,
    executionTimeMs: 0,
    backend: "custom",
    enforced: [],
    usage: { cpuMs: 0, peakMemory: 0 },
    denied: [],
    held: [],
    results: [],
    ...fields,
    executionId: fields.executionId ?? randomId(),
    ok: fields.exitCode === 0,
    stdout: "",
    stderr: "",
    stdoutBytes,
    stderrBytes,
  };
  // Logs and JSON have the text already.
  const hidden = { enumerable: false };
  const texts = { stdout: textOf(stdoutBytes), stderr: textOf(stderrBytes) };
  return Object.defineProperties(result, { ...texts, stdoutBytes: hidden, stderrBytes: hidden });
}

/** A UUID. Pages that are served without TLS have no crypto.randomUUID(). */
function randomId(): string {
  const digits = crypto.getRandomValues(new Uint8Array(32)).values();
  return "xxxxxxxx-xxxx-4xxx-8xxx-xxxxxxxxxxxx".replace(/x/g, () => ((digits.next().value ?? 0) % 16).toString(16));
}

/** For a model to read. */
export function describeResult(result: Result): string {
  const parts = [result.stdout, result.stderr && `[stderr]\n${result.stderr}`];
  parts.push(...result.results.map((value) => value.text ?? ""));
  parts.push(...result.denied.map(({ target, reason }) => `[denied: ${target}: ${reason}]`));
  if (result.outcome !== "exited") parts.push(`[${result.outcome}]`);
  const lines = parts.filter(Boolean).map((part) => (part.endsWith("\n") ? part : `${part}\n`));
  return `${lines.join("")}[exit code ${result.exitCode}]`;
}
