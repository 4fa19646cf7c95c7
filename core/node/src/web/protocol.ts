// What passes between the page and the worker. The page trusts none of what comes back.

export interface Job {
  language: "javascript" | "python";
  code: string;
  args: readonly string[];
  stdin: string;
  /** Bytes of each stream that the page keeps. */
  maxOutput: number;
  /** Pyodide's, by name. */
  files: Record<string, Blob>;
}

export type Stream = "stdout" | "stderr";

export type Report =
  | { type: "started" }
  | { type: "failed"; message: string }
  | { type: "output"; stream: Stream; bytes: Uint8Array }
  | { type: "ended"; exitCode: number };

/** What the worker gives the code of each language. */
export interface Host {
  /** Call it once the runtime is ready, and before any of the code runs. */
  start(): void;
  write(stream: Stream, data: string | Uint8Array): void;
  end(exitCode: number): void;
}
