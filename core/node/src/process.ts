// A command that has been started, and the flow of its streams.
import type { Socket } from "node:net";
import { constants } from "node:os";
import { Readable, type Writable } from "node:stream";
import { CordonError } from "./errors.js";
import { abortable, Closable, type Handle, type Hold } from "./handle.js";
import { call, callNow, type Argument } from "./native.js";
import { makeRequest, PIPE, readResult } from "./request.js";
import type { Job, Output, RawResult, Request, StartOptions } from "./request.js";
import type { Result } from "./result.js";

type IfPiped<Given, Stream> = typeof PIPE extends Given ? (Given extends typeof PIPE ? Stream : null) : null;

function ignore(): void {}

function deliver(output: Exclude<Output, number>, chunk: Buffer): unknown {
  if (typeof output === "function") return output(chunk);
  return new Promise<void>((resolve, reject) => {
    output.write(chunk, (failure) => (failure ? reject(failure) : resolve()));
  });
}

async function drain(socket: Socket | null, output: StartOptions["stdout"]): Promise<void> {
  if (!socket || output === undefined || output === PIPE || typeof output === "number") return;
  for await (const chunk of socket) await deliver(output, chunk as Buffer);
}

/** From Sandbox.start(). It has a stream wherever PIPE was given. Disposing of it cancels it, if it still runs. */
export class Process<Options extends StartOptions = StartOptions> extends Closable {
  readonly stdin: IfPiped<Options["stdin"], Writable>;
  readonly stdout: IfPiped<Options["stdout"], Readable>;
  readonly stderr: IfPiped<Options["stderr"], Readable>;
  readonly #request: Request;
  readonly #outcome: Promise<Result>;
  readonly #takesSignals: boolean;
  #isReleased = false;
  #failure: { cause: unknown } | undefined;

  /** @internal */
  static async start<O extends StartOptions>(sandbox: Handle, job: Job, takesSignals: boolean): Promise<Process<O>> {
    if (job.options.out !== undefined) await sandbox.call("checkOut", job.options.out);
    return new Process<O>(sandbox, job, takesSignals);
  }

  private constructor(sandbox: Handle, job: Job, takesSignals: boolean) {
    super();
    const hold = sandbox.hold(() => this.#abandon());
    try {
      this.#request = makeRequest(job);
    } catch (failure) {
      hold.end();
      throw failure;
    }
    const { options } = job;
    this.#takesSignals = takesSignals;
    this.stdin = (options.stdin === PIPE ? this.#request.stdin : null) as this["stdin"];
    this.stdout = (options.stdout === PIPE ? this.#request.stdout : null) as this["stdout"];
    this.stderr = (options.stderr === PIPE ? this.#request.stderr : null) as this["stderr"];
    const ended = this.#execute(hold, job);
    this.#outcome = abortable(
      options.signal,
      () => this.#abandon(),
      () => this.#relay(ended, options),
    );
    // The caller need never ask.
    this.#outcome.catch(ignore);
  }

  async #execute(sandbox: Hold, { options, isAwaited = false }: Job): Promise<Result> {
    const { resource, stdin } = this.#request;
    // A command need not read its input.
    stdin?.on("error", ignore);
    try {
      callNow("start", resource, sandbox.resource, Number(isAwaited));
      return readResult(await call<RawResult>("wait", resource, sandbox.resource, options.out));
    } finally {
      this.#isReleased = true;
      stdin?.destroy();
      callNow("release", resource);
      sandbox.end();
    }
  }

  async #relay(ended: Promise<Result>, options: StartOptions): Promise<Result> {
    const fail = (cause: unknown): void => {
      this.#failure ??= { cause };
      this.#abandon();
    };
    const { stdin, stdout, stderr } = this.#request;
    const flows = [drain(stdout, options.stdout).catch(fail), drain(stderr, options.stderr).catch(fail)];
    if (stdin && options.stdin !== PIPE) {
      const given = options.stdin as AsyncIterable<unknown>;
      const source = given instanceof Readable ? given : Readable.from(given, { objectMode: false });
      // A source that fails must not look like one that has ended.
      source.on("error", fail).pipe(stdin);
      stdin.once("close", () => (source === given ? source.off("error", fail) : source.destroy()));
      if (source.errored) fail(source.errored);
    }
    await Promise.allSettled([ended, ...flows]);
    if (this.#failure) throw this.#failure.cause;
    return ended;
  }

  #send(operation: string, ...given: Argument[]): void {
    if (!this.#isReleased) callNow(operation, this.#request.resource, ...given);
  }

  /** Cancels, and does not wait for the output to be read. */
  #abandon(): void {
    this.#send("interrupt");
  }

  /** Read the pipes meanwhile, or a command that fills one never ends. */
  wait(): Promise<Result> {
    return this.#outcome;
  }

  /** The signal goes to its process group. */
  kill(signal: NodeJS.Signals | number = "SIGTERM"): void {
    const number = typeof signal === "number" ? signal : (constants.signals[signal] as number | undefined);
    if (number === undefined) throw new CordonError("invalid", `there is no signal ${signal}`);
    this.#send("signal", number);
  }

  resize(rows: number, columns: number): void {
    this.#send("resize", rows, columns);
  }

  /** Ends the command and all that it started. */
  cancel(): void {
    // The library's cancel reports nothing, and would leave the command running.
    if (!this.#takesSignals) {
      throw new CordonError("unsupported", "this backend lacks the ability 'signals'; pick another backend");
    }
    this.#send("cancel");
  }

  async close(): Promise<void> {
    this.#abandon();
    await this.#outcome.catch(ignore);
    this.#request.stdout?.destroy();
    this.#request.stderr?.destroy();
  }
}
