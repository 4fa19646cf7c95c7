// The package's one error class. Browsers load this file too.

export type ErrorCode =
  | "invalid"
  | "config"
  | "plugin"
  | "unavailable"
  | "refused"
  | "unsupported"
  | "setup"
  | "lost"
  | "not_found"
  | "denied"
  | "limit"
  | "io"
  | "memory";

/** A sandbox failed or refused. A command that fails is a Result instead. */
export class CordonError extends Error {
  override readonly name = "CordonError";
  readonly code: ErrorCode;
  /** The system's error number, or 0. */
  readonly errno: number;

  constructor(code: ErrorCode, message: string, errno = 0) {
    super(message);
    this.code = code;
    this.errno = errno;
  }
}

export function messageOf(failure: unknown): string {
  return failure instanceof Error ? failure.message : String(failure);
}

/** A misspelt option might be a limit, so it is never ignored. */
export function refuseUnknown(options: object, known: readonly string[], taker: string): void {
  for (const [name, value] of Object.entries(options)) {
    if (value !== undefined && !known.includes(name)) {
      throw new CordonError("invalid", `${taker} has no option '${name}'; it takes ${known.join(", ")}`);
    }
  }
}
