// Something that opens at first need.
import { CordonError } from "./errors.js";

export class Lazy<T extends { close(): Promise<void> }> {
  readonly #open: () => Promise<T>;
  #opening: Promise<T> | undefined;
  #isClosed = false;

  constructor(open: () => Promise<T>) {
    this.#open = open;
  }

  /** After a failure to open, the next call tries again. */
  async get(): Promise<T> {
    if (this.#isClosed) throw new CordonError("invalid", "the sandbox is closed");
    this.#opening ??= this.#open().catch((failure: unknown) => {
      this.#opening = undefined;
      throw failure;
    });
    return this.#opening;
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    const opened = await this.#opening?.catch(() => undefined);
    await opened?.close();
  }
}
