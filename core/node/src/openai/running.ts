// A command of a session, which may outlast the call that started it.
import { StringDecoder } from "node:string_decoder";
import type { SandboxExecResult } from "@openai/agents/sandbox";
import { elapsedSeconds, truncateOutput } from "@openai/agents-core/sandbox/internal";
import { messageOf } from "../errors.js";
import type { Process } from "../process.js";
import { PIPE, type CommandOptions } from "../request.js";
import type { Sandbox } from "../sandbox.js";

const KEPT_CHARACTERS = 1 << 20;
const CTRL_C = "\u0003";
const CTRL_D = "\u0004";

/** The end of what has come since it was last taken. */
class Tail {
  #text = "";
  #dropped = 0;

  add(text: string): void {
    this.#text += text;
    // Cutting copies the text, so it waits until there is much to cut.
    if (this.#text.length > 2 * KEPT_CHARACTERS) this.#cut();
  }

  #cut(): void {
    this.#dropped += Math.max(this.#text.length - KEPT_CHARACTERS, 0);
    this.#text = this.#text.slice(-KEPT_CHARACTERS);
  }

  take(): string {
    this.#cut();
    // The SDK knows this notice, and keeps it when it shortens the output further.
    const notice = this.#dropped ? `[...${this.#dropped} characters truncated from process output...]\n` : "";
    const text = notice + this.#text;
    this.#text = "";
    this.#dropped = 0;
    return text;
  }
}

export class RunningCommand {
  readonly #both = new Tail();
  readonly #stdout = new Tail();
  readonly #stderr = new Tail();
  #process!: Pick<Process<{ stdin: typeof PIPE }>, "stdin" | "wait" | "kill">;
  #ended!: Promise<void>;
  #hasTerminal = false;
  #exitCode: number | undefined;

  static async start(sandbox: Sandbox, argv: string[], options: CommandOptions): Promise<RunningCommand> {
    const command = new RunningCommand();
    const stdout = command.#collector(command.#stdout);
    const stderr = options.tty ? undefined : command.#collector(command.#stderr);
    command.#hasTerminal = options.tty !== undefined;
    command.#process = await sandbox.start(argv, { ...options, stdin: PIPE, stdout, stderr });
    command.#ended = command.#follow();
    return command;
  }

  #collector(own: Tail): (chunk: Buffer) => void {
    const decoder = new StringDecoder();
    return (chunk) => {
      const text = decoder.write(chunk);
      own.add(text);
      this.#both.add(text);
    };
  }

  async #follow(): Promise<void> {
    const note = (text: string): void => [this.#both, this.#stderr].forEach((tail) => tail.add(`cordon: ${text}\n`));
    try {
      const result = await this.#process.wait();
      for (const { target, reason } of result.denied) note(`${target}: ${reason}`);
      this.#exitCode = result.exitCode;
    } catch (failure) {
      note(messageOf(failure));
      this.#exitCode = 125;
    }
  }

  get hasEnded(): boolean {
    return this.#exitCode !== undefined;
  }

  /** Without a terminal, Ctrl-C and Ctrl-D still do what they would on one. */
  type(text: string): void {
    const { stdin } = this.#process;
    const pieces = this.#hasTerminal ? [text] : text.split(new RegExp(`([${CTRL_C}${CTRL_D}])`));
    for (const piece of pieces) {
      if (!this.#hasTerminal && piece === CTRL_C) this.#process.kill("SIGINT");
      else if (!this.#hasTerminal && piece === CTRL_D) stdin.end();
      else if (piece && stdin.writable) stdin.write(piece);
    }
  }

  /** Waits for its end, or for that long, and takes the output so far. */
  async collect(milliseconds: number, maxTokens: number | undefined): Promise<SandboxExecResult> {
    const started = Date.now();
    let timer: NodeJS.Timeout | undefined;
    const late = new Promise((resolve) => (timer = setTimeout(resolve, Math.min(milliseconds, 2 ** 31 - 1))));
    await Promise.race([this.#ended, late]);
    clearTimeout(timer);
    const { text: output, originalTokenCount } = truncateOutput(this.#both.take(), maxTokens);
    const streams = { stdout: this.#stdout.take(), stderr: this.#stderr.take() };
    const wallTimeSeconds = elapsedSeconds(started);
    return { output, ...streams, wallTimeSeconds, exitCode: this.#exitCode, originalTokenCount };
  }
}
