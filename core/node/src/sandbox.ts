// Sandboxes, and the calls that use a fresh sandbox once.
import { CordonError } from "./errors.js";
import { Files } from "./files.js";
import { Handle } from "./handle.js";
import { listIn, toJson } from "./json.js";
import { decodeName, type RawName } from "./names.js";
import { call, callNow, type Resource } from "./native.js";
import { Process } from "./process.js";
import { codeJob, commandJob, PER_CALL, PIPE } from "./request.js";
import type { CodeOptions, Job, RunOptions, StartOptions } from "./request.js";
import type { Result } from "./result.js";
import { openWithSettings, settingsArgument, type Question, type Settings } from "./settings.js";

export interface Validation {
  valid: boolean;
  errors: string[];
  warnings: string[];
  language: string;
}

export interface Runtime {
  name: string;
  version?: string;
  available: boolean;
}

export interface Context {
  name: string;
  language: string;
  directory: string;
  running: boolean;
  cells: number;
}

export interface BackendReport {
  name: string;
  available: boolean;
  reason?: string;
  enforces: string[];
  abilities: string[];
}

export interface LogEvent {
  number: number;
  time: string;
  event: string;
  target: string;
  detail?: string;
}

type NoOptions = Record<never, never>;

/** An open sandbox. Its files last until it is closed, and calls on it may overlap. */
export class Sandbox extends Files {
  readonly backend: string;
  /** As commands see it. */
  readonly workspace: string;
  readonly abilities: readonly string[];
  /** Whether the kernel tells a manifest's users apart. Otherwise they are all the sandbox's own. */
  readonly hasAccounts: boolean;

  /** @internal */
  constructor(handle: Handle) {
    super(handle);
    const { resource, end } = handle.hold();
    const [backend, workspace, abilities, accounts] = callNow<[string, RawName, string[], number]>("facts", resource);
    end();
    this.backend = backend;
    this.workspace = decodeName(workspace);
    this.abilities = abilities;
    this.hasAccounts = accounts > 0;
  }

  static open(settings: Settings = {}): Promise<Sandbox> {
    return openSandbox(settings, "open", 1);
  }

  /** Ends all that still runs inside, and stores a named sandbox's files. */
  close(): Promise<void> {
    return this.handle.close();
  }

  #start<O extends StartOptions>(job: Job): Promise<Process<O>> {
    return Process.start<O>(this.handle, job, this.abilities.includes("signals"));
  }

  /** @internal */
  async runJob(job: Job): Promise<Result> {
    const { stdin, stdout, stderr } = job.options;
    if ([stdin, stdout, stderr].includes(PIPE)) {
      throw new CordonError("invalid", "PIPE is for start(); run() captures output by itself");
    }
    return (await this.#start({ ...job, isAwaited: true })).wait();
  }

  /** Runs a command to its end. Output that is given a place goes there as it comes, and is not captured. */
  async run(argv: readonly string[], options: RunOptions = {}): Promise<Result> {
    return this.runJob(commandJob(argv, options));
  }

  /** As run(), for source text, which is compiled first if its language needs that. */
  async runCode(code: string, language?: string, options: RunOptions & CodeOptions = {}): Promise<Result> {
    return this.runJob(codeJob(code, language, options));
  }

  /** Starts a command in the background. A failure to start rejects its wait(). */
  async start<const O extends StartOptions = NoOptions>(argv: readonly string[], options?: O): Promise<Process<O>> {
    return this.#start<O>(commandJob(argv, options ?? {}));
  }

  async startCode<const O extends StartOptions & CodeOptions = NoOptions>(
    code: string,
    language?: string,
    options?: O,
  ): Promise<Process<O>> {
    return this.#start<O>(codeJob(code, language, options ?? {}));
  }

  /** Checks the syntax, without running the code. */
  async validate(code: string, language?: string): Promise<Validation> {
    return JSON.parse(await this.handle.call<string>("validate", code, language)) as Validation;
  }

  async runtimes(): Promise<Runtime[]> {
    return listIn(await this.handle.call<string>("runtimes"), "runtimes");
  }

  /** Asks about the running sandbox, or changes it. The arguments and the reply are spelt as in <cordon/sandbox.h>. */
  async control<Reply = Record<string, unknown>>(operation: string, given: object = {}): Promise<Reply> {
    return JSON.parse(await this.handle.call<string>("control", operation, toJson(given))) as Reply;
  }

  async contexts(): Promise<Context[]> {
    return (await this.control<{ contexts: Context[] }>("contexts")).contexts;
  }

  /** Ends its interpreter, and a cell that is under way. Its next cell starts afresh. */
  async restartContext(name: string): Promise<void> {
    await this.control("restart_context", { name });
  }

  async removeContext(name: string): Promise<void> {
    await this.control("remove_context", { name });
  }

  /** With `save`, the rule is also written to the sandbox's profile or config. */
  async allow(hosts: string | readonly string[], { save = false }: { save?: boolean } = {}): Promise<void> {
    await this.control("rules", { allow: [hosts].flat(), save });
  }

  /** It also cuts the open connections to them. */
  async deny(hosts: string | readonly string[], { save = false }: { save?: boolean } = {}): Promise<void> {
    await this.control("rules", { deny: [hosts].flat(), save });
  }

  async publish(...ports: (number | string)[]): Promise<void> {
    await this.control("ports", { publish: ports });
  }

  /** The latest commands, connections and denials whose `number` is past `after`. */
  async logs(after = 0): Promise<LogEvent[]> {
    return (await this.control<{ events: LogEvent[] }>("logs", { after })).events;
  }

  /** Those that wait for an answer. */
  async questions(): Promise<(Question & { number: number })[]> {
    return (await this.control<{ questions: (Question & { number: number })[] }>("questions")).questions;
  }

  async answer(number: number, answer: "once" | "run" | "always" | "no"): Promise<void> {
    await this.control("answer", { number, answer });
  }

  async pause(): Promise<void> {
    await this.control("pause");
  }

  async resume(): Promise<void> {
    await this.control("resume");
  }

  /** Ends its processes and refuses later commands, whoever holds it. */
  async stop(): Promise<void> {
    await this.control("stop");
  }
}

async function openSandbox(settings: Settings, operation: string, detail: number | string): Promise<Sandbox> {
  const handle = await openWithSettings(settings, async (argument) => {
    return new Handle("sandbox", await call<Resource>(operation, argument, detail));
  });
  return new Sandbox(handle);
}

/** A running sandbox of yours, by its name, the start of its id, or ".". Closing this leaves it running. */
export function attach(which: string, settings: Settings = {}): Promise<Sandbox> {
  return openSandbox(settings, "attach", which);
}

/** Splits options into those that are named, and the rest. */
export function pick(options: object, names: readonly string[]): [named: object, rest: object] {
  const entries = Object.entries(options);
  const named = entries.filter(([name]) => names.includes(name));
  return [Object.fromEntries(named), Object.fromEntries(entries.filter((entry) => !named.includes(entry)))];
}

/** @internal */
export async function runOnce(open: () => Promise<Sandbox>, job: Job): Promise<Result> {
  job.options.signal?.throwIfAborted();
  const sandbox = await open();
  try {
    return await sandbox.runJob({ ...job, last: true });
  } finally {
    await sandbox.close();
  }
}

export type OneOffOptions = Settings & Omit<RunOptions, keyof Settings>;

/** Runs a command in a fresh sandbox. It takes the options of Sandbox.open() and of Sandbox.run(). */
export async function run(argv: readonly string[], options: OneOffOptions = {}): Promise<Result> {
  const [own, settings] = pick(options, PER_CALL);
  return runOnce(() => openSandbox(settings, "open", 0), commandJob(argv, own));
}

/** Runs code in a fresh sandbox. */
export async function runCode(
  code: string,
  language?: string,
  options: OneOffOptions & CodeOptions = {},
): Promise<Result> {
  const [own, settings] = pick(options, PER_CALL);
  return runOnce(() => openSandbox(settings, "open", 0), codeJob(code, language, own));
}

/** Each installed backend: whether it works here, and what it enforces. */
export async function backends(settings: Settings = {}): Promise<BackendReport[]> {
  return listIn(await call<string>("backends", settingsArgument(settings)), "backends");
}
