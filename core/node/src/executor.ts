// The smallest sandbox: two methods, over any backend. Browsers load this file too.
import { CordonError, refuseUnknown } from "./errors.js";
import { describeResult, makeResult, type Result, type ResultFields } from "./result.js";

export interface ExecuteOptions {
  language?: string | undefined;
  /** Seconds. */
  timeout?: number | undefined;
  /** Bytes of each stream. */
  maxOutput?: number | undefined;
  args?: readonly string[] | undefined;
  stdin?: string | undefined;
  workdir?: string | undefined;
  signal?: AbortSignal | undefined;
}

/** What a backend is asked to keep, beside a call's own options. */
export interface BackendLimits {
  network?: boolean | undefined;
  /** MiB. */
  memory?: number | undefined;
}

/** Anything that runs code. It must throw for an option that it cannot keep. */
export interface Backend {
  execute(code: string, options: ExecuteOptions & BackendLimits): Promise<ResultFields> | ResultFields;
  dispose(): Promise<void> | void;
}

export interface BackendSettings extends Pick<ExecuteOptions, "language" | "timeout" | "maxOutput">, BackendLimits {
  backend: Backend;
}

export interface Executor extends AsyncDisposable {
  execute(code: string, options?: ExecuteOptions): Promise<Result>;
  dispose(): Promise<void>;
}

const CALL_OPTIONS = ["language", "timeout", "maxOutput", "args", "stdin", "workdir", "signal"];
const DEFAULTS = { language: "javascript", timeout: 30, network: false };

function withoutUndefined<T extends object>(options: T): T {
  return Object.fromEntries(Object.entries(options).filter(([, value]) => value !== undefined)) as T;
}

export function makeExecutor(execute: Executor["execute"], release: () => Promise<void> | void): Executor {
  let disposed: Promise<void> | undefined;
  const dispose = (): Promise<void> => (disposed ??= Promise.resolve().then(release));
  return {
    async execute(code, options = {}) {
      if (disposed) throw new CordonError("invalid", "the sandbox is closed");
      refuseUnknown(options, CALL_OPTIONS, "execute");
      options.signal?.throwIfAborted();
      return execute(code, withoutUndefined(options));
    },
    dispose,
    [Symbol.asyncDispose]: dispose,
  };
}

/** Puts the defaults and the result object around a backend of the caller's. */
export function overBackend({ backend, ...settings }: BackendSettings): Executor {
  if (typeof backend.execute !== "function" || typeof backend.dispose !== "function") {
    throw new CordonError("invalid", "a backend is a name, or an object with `execute` and `dispose`");
  }
  refuseUnknown(settings, ["language", "timeout", "maxOutput", "network", "memory"], "a backend that is an object");
  async function execute(code: string, own?: ExecuteOptions): Promise<Result> {
    const options = { ...DEFAULTS, ...withoutUndefined(settings), ...own };
    const started = performance.now();
    const fields = await backend.execute(code, options);
    if (!Number.isInteger(fields.exitCode)) throw new CordonError("plugin", "the backend's result has no exitCode");
    const stdout = fields.stdoutBytes ?? new TextEncoder().encode(fields.stdout);
    const stderr = fields.stderrBytes ?? new TextEncoder().encode(fields.stderr);
    const measured = { language: options.language, executionTimeMs: performance.now() - started };
    return makeResult({ ...measured, ...fields }, stdout, stderr);
  }
  return makeExecutor(execute, () => backend.dispose());
}

const PARAMETERS: CodeTool["parameters"] = {
  type: "object",
  properties: {
    code: { type: "string", description: "The source text. Print what you want to see." },
    language: { type: "string", description: "Such as javascript or python. Leave it out for the default." },
  },
  required: ["code"],
  additionalProperties: false,
};

/** A tool in no framework's own shape. */
export interface CodeTool extends AsyncDisposable {
  name: string;
  description: string;
  /** A JSON schema. */
  parameters: {
    type: "object";
    properties: Record<string, { type: "string"; description: string }>;
    required: string[];
    additionalProperties: false;
  };
  execute(given: { code: string; language?: string | null }, options?: { signal?: AbortSignal }): Promise<string>;
  dispose(): Promise<void>;
}

/** As much as Cordon's own tools give a model: 10,000 tokens. */
export const MODEL_OUTPUT_BYTES = 40_000;

export function toolOver(executor: Executor): CodeTool {
  return {
    name: "execute_code",
    description: "Runs code in a sandbox, and gives its output and exit code.",
    parameters: PARAMETERS,
    async execute({ code, language }, { signal } = {}) {
      return describeResult(await executor.execute(code, { language: language ?? undefined, signal }));
    },
    dispose: () => executor.dispose(),
    [Symbol.asyncDispose]: () => executor.dispose(),
  };
}
