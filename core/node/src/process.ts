// A command that has been started.
import { constants } from "node:os";
import type { Readable, Writable } from "node:stream";
import { CordonError } from "./errors.js";
import { abortable, Closable, type Handle, type Hold } from "./handle.js";
import { drain, feed } from "./flow.js";
import { call, callNow, type Argument } from "./native.js";
import { makeRequest, PIPE, readResult } from "./request.js";
import type { Job, RawResult, Request, StartOptions } from "./request.js";
import type { Result } from "./result.js";

type IfPiped<Given, Stream> = typeof PIPE extends Given ? (Given extends typeof PIPE ? Stream : null) : null;

function ignore(): void {}

/** From Sandbox.start(). It has a stream wherever PIPE was given. Disposing of it cancels it, if it still runs. */
export class Process<Options extends StartOptions = StartOptions> extends Closable {
  readonly stdin: IfPiped<Options["stdin"], Writable>;
  readonly stdout: IfPiped<Options["stdout"], Readable>;
  readonly stderr: IfPiped<Options["stderr"], Readable>;
  readonly #request: Request;
  readonly #outcome: Promise<Result>;
  readonly #takesSignals: boolean;
  #isReleased = false;
  #isAbandoned = false;
  #stopWaiting = ignore;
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
    ended.catch(ignore);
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
      if (!this.#isAbandoned) this.#failure = { cause };
      this.#abandon();
    };
    const { stdin, stdout, stderr } = this.#request;
    const flows = [drain(stdout, options.stdout).catch(fail), drain(stderr, options.stderr).catch(fail)];
    if (stdin && options.stdin !== PIPE) feed(stdin, options.stdin, fail);
    // A stream or callback that takes nothing more must not hold up a command that has been given up.
    const abandoned = new Promise<void>((resolve) => (this.#stopWaiting = resolve));
    if (!this.#isAbandoned) await Promise.race([Promise.all(flows), abandoned]);
    await ended.catch(ignore);
    if (options.stdout !== PIPE) stdout?.destroy();
    if (options.stderr !== PIPE) stderr?.destroy();
    if (this.#failure) throw this.#failure.cause;
    return ended;
  }

  #send(operation: string, ...given: Argument[]): void {
    if (!this.#isReleased) callNow(operation, this.#request.resource, ...given);
  }

  /** Cancels, and does not wait for the output to be read. */
  #abandon(): void {
    this.#send("interrupt");
    this.#isAbandoned = true;
    this.#stopWaiting();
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
