// The pool of fresh sandboxes, and the programs that it compiles.
import { availableParallelism } from "node:os";
import { CordonError } from "./errors.js";
import { abortable, Closable, closeWhenCollected, Handle } from "./handle.js";
import { toJson } from "./json.js";
import { call, callNow, type Resource } from "./native.js";
import { codeJob, commandJob, makeRequest, readResult } from "./request.js";
import type { CodeOptions, Job, RawResult, RunOptions } from "./request.js";
import type { Result } from "./result.js";
import { pick, runOnce, Sandbox } from "./sandbox.js";
import { openWithSettings, type Limits, type Settings } from "./settings.js";

export type PoolOptions = RunOptions & Limits;
type ProgramOptions = PoolOptions & Pick<CodeOptions, "args">;

export type PoolJob =
  | ({ argv: readonly string[] } & PoolOptions)
  | ({ code: string; language?: string } & PoolOptions & CodeOptions)
  | ({ program: Program } & ProgramOptions);

const LIMITS = ["memory", "pids", "cpus", "disk", "stack"];

function runIn(pool: Pool, job: Job): Promise<Result> {
  const [limits, options] = pick(job.options, LIMITS);
  return runOnce(() => pool.take(limits), { ...job, options });
}

/** Compiled code, from Pool.compile(). `result` is the compiler's, and `ok` says whether it succeeded. */
export class Program {
  readonly result: Result;
  readonly ok: boolean;
  readonly #pool: Pool;
  readonly #handle: Handle | undefined;

  /** @internal */
  constructor(pool: Pool, result: Result, resource: Resource | undefined) {
    this.result = result;
    this.ok = result.ok;
    this.#pool = pool;
    if (resource) {
      this.#handle = new Handle("program", resource);
      closeWhenCollected(this, this.#handle);
    }
  }

  /** Runs it in a fresh sandbox. */
  async run(options: ProgramOptions = {}): Promise<Result> {
    if (!this.#handle) throw new CordonError("invalid", "this program did not compile; its `result` says why");
    return this.#handle.use((program) => runIn(this.#pool, { argv: options.args, program, options }));
  }
}

/** Keeps sandboxes open ahead of need. None is ever used twice. */
export class Pool extends Closable {
  readonly #handle: Handle;
  readonly #listener: Handle | undefined;

  private constructor(handle: Handle, listener: Handle | undefined) {
    super();
    this.#handle = handle;
    this.#listener = listener;
  }

  static async open({ ready = 4, ...settings }: Settings & { ready?: number } = {}): Promise<Pool> {
    let kept: Handle | undefined;
    const handle = await openWithSettings(settings, async (argument, listener) => {
      kept = listener;
      return new Handle("pool", await call<Resource>("openPool", argument, ready));
    });
    return new Pool(handle, kept);
  }

  close(): Promise<void> {
    return this.#handle.close();
  }

  /** How many are ready now. */
  get ready(): number {
    const { resource, end } = this.#handle.hold();
    const count = callNow<number>("ready", resource);
    end();
    return count;
  }

  #discard(sandbox: Resource): Promise<void> {
    if (this.#handle.isClosed) return call("release", sandbox);
    return this.#handle.call("discard", sandbox);
  }

  /** A fresh sandbox, which is the caller's to close. It may outlive the pool, and have other limits. */
  take(limits: Limits = {}): Promise<Sandbox> {
    return this.#handle.use(async (pool) => {
      const changed = toJson(limits);
      const taken = await call<Resource>("take", pool, changed === "{}" ? undefined : changed);
      const handle = new Handle("sandbox", taken, (sandbox) => this.#discard(sandbox));
      if (this.#listener) handle.afterClose(this.#listener.hold().end);
      return new Sandbox(handle);
    });
  }

  /** Sandbox.run() in a fresh sandbox. It also takes that sandbox's limits. */
  async run(argv: readonly string[], options: PoolOptions = {}): Promise<Result> {
    return runIn(this, commandJob(argv, options));
  }

  async runCode(code: string, language?: string, options: PoolOptions & CodeOptions = {}): Promise<Result> {
    return runIn(this, codeJob(code, language, options));
  }

  /** Compiles once, for many runs. Code in a language that has no compiler is kept as it is. */
  async compile(code: string, language?: string, { signal }: { signal?: AbortSignal } = {}): Promise<Program> {
    const { resource } = makeRequest(codeJob(code, language, {}));
    const stop = (): void => callNow("interrupt", resource);
    const compile = async (pool: Resource): Promise<Program> => {
      const [result, program] = await call<[RawResult, Resource?]>("compile", resource, pool);
      return new Program(this, readResult(result), program);
    };
    try {
      callNow("prepareCompile", resource);
      return await abortable(signal, stop, () => this.#handle.use(compile, stop));
    } finally {
      callNow("release", resource);
    }
  }

  #runJob(job: PoolJob): Promise<Result> {
    if ("program" in job) {
      const { program, ...options } = job;
      return program.run(options);
    }
    if ("code" in job) {
      const { code, language, ...options } = job;
      return this.runCode(code, language, options);
    }
    const { argv, ...options } = job;
    return this.run(argv, options);
  }

  /** Runs each job in a fresh sandbox, on every core, and gives the results in order. An error cancels the rest. */
  async map(jobs: Iterable<PoolJob>, options: { workers?: number; signal?: AbortSignal } = {}): Promise<Result[]> {
    const { workers = availableParallelism() } = options;
    if (!Number.isInteger(workers) || workers < 1) throw new CordonError("invalid", "workers must be 1 or more");
    const all = [...jobs];
    const queue = all.entries();
    const results: Result[] = [];
    const failed = new AbortController();
    const work = async (): Promise<void> => {
      for (const [index, job] of queue) {
        const signal = AbortSignal.any([failed.signal, options.signal, job.signal].filter((each) => !!each));
        results[index] = await this.#runJob({ ...job, signal });
      }
    };
    const start = (): Promise<void> => work().catch((failure: unknown) => failed.abort(failure));
    await Promise.all(Array.from({ length: Math.min(workers, all.length) }, start));
    failed.signal.throwIfAborted();
    return results;
  }
}
