// Keeps an object of the library's open while anything uses it.
import { CordonError } from "./errors.js";
import { call, listen, type Argument, type Hear, type Resource } from "./native.js";

type Release = (resource: Resource) => Promise<void> | void;

/** One use of a handle, which lasts until `end`. */
export interface Hold {
  resource: Resource;
  end: () => void;
}

const releaseOnThread: Release = (resource) => call("release", resource);

export class Handle {
  readonly #name: string;
  readonly #resource: Resource;
  readonly #release: Release;
  readonly #users = new Set<{ interrupt: (() => void) | undefined }>();
  readonly #afterwards: (() => void)[] = [];
  #idle: (() => void) | undefined;
  #closed: Promise<void> | undefined;

  constructor(name: string, resource: Resource, release: Release = releaseOnThread) {
    this.#name = name;
    this.#resource = resource;
    this.#release = release;
  }

  get isClosed(): boolean {
    return this.#closed !== undefined;
  }

  /** close() calls `interrupt`, and waits for the hold to end. */
  hold(interrupt?: () => void): Hold {
    if (this.#closed) throw new CordonError("invalid", `the ${this.#name} is closed`);
    const user = { interrupt };
    this.#users.add(user);
    const end = (): void => {
      this.#users.delete(user);
      if (this.#users.size === 0) this.#idle?.();
    };
    return { resource: this.#resource, end };
  }

  async use<T>(work: (resource: Resource) => Promise<T> | T, interrupt?: () => void): Promise<T> {
    const { resource, end } = this.hold(interrupt);
    try {
      return await work(resource);
    } finally {
      end();
    }
  }

  /** Runs an operation whose first argument is this object. */
  call<T = void>(operation: string, ...given: Argument[]): Promise<T> {
    return this.use((resource) => call<T>(operation, resource, ...given));
  }

  /** For letting go of what the object borrows. */
  afterClose(step: () => void): this {
    this.#afterwards.push(step);
    return this;
  }

  close(): Promise<void> {
    this.#closed ??= this.#close();
    return this.#closed;
  }

  async #close(): Promise<void> {
    if (this.#users.size > 0) {
      await new Promise<void>((resolve) => {
        this.#idle = resolve;
        for (const user of [...this.#users]) user.interrupt?.();
      });
    }
    try {
      await this.#release(this.#resource);
    } finally {
      for (const step of this.#afterwards) step();
    }
  }
}

export function openListener(hear: Hear): Handle {
  const { resource, stop } = listen(hear);
  return new Handle("listener", resource, stop);
}

const unreachable = new FinalizationRegistry<Handle>((handle) => void handle.close());

/** For an object that holds only memory, so that its user need not close it. */
export function closeWhenCollected(owner: object, handle: Handle): void {
  unreachable.register(owner, handle);
}

/** Runs `work`, and calls `stop` if the signal aborts meanwhile. It then rejects with the signal's reason. */
export async function abortable<T>(
  signal: AbortSignal | undefined,
  stop: () => void,
  work: () => Promise<T>,
): Promise<T> {
  if (!signal) return work();
  signal.addEventListener("abort", stop);
  if (signal.aborted) stop();
  try {
    return await work();
  } finally {
    signal.removeEventListener("abort", stop);
    signal.throwIfAborted();
  }
}

/** The base of what `await using` can close. */
export abstract class Closable implements AsyncDisposable {
  abstract close(): Promise<void>;

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}
