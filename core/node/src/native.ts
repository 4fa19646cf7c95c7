// Loads the addon, and turns its messages into promises and callbacks. ../bridge.h describes them.
import { existsSync } from "node:fs";
import { createRequire } from "node:module";
import { fileURLToPath } from "node:url";
import { CordonError, messageOf, type ErrorCode } from "./errors.js";

declare const resource: unique symbol;
/** An object of the library's. It must not be used once it has been released. */
export interface Resource {
  readonly [resource]: true;
}

export type Argument = string | number | Uint8Array | Resource | undefined | null | readonly Argument[];
/** Undefined if memory ran out. */
type Outcome = [result: unknown] | [code: ErrorCode, errno: number, message: string] | undefined;
type Receiver = (payload: unknown, question: number) => void;

interface Addon {
  connect(receive: (target: number, question: number, payload: unknown) => void): void;
  start(operation: string, given: readonly Argument[], target: number): void;
  now(operation: string, given: readonly Argument[]): Outcome;
  keepAlive(wanted: boolean): void;
}

interface Connection {
  addon: Addon;
  receivers: Map<number, Receiver>;
  lastTarget: number;
  calls: number;
}

export const PACKAGE: string = fileURLToPath(new URL("../../..", import.meta.url));
const ADDON = fileURLToPath(new URL("../native/lib/cordon.node", import.meta.url));

function connect(): Connection {
  if (!existsSync(ADDON)) {
    const advice = "allow its install script, and run `npm rebuild cordon-sandbox`";
    throw new CordonError("setup", `cordon-sandbox has not been built; ${advice}`);
  }
  // Test runners load a module afresh for each file, while Node keeps the addon. So the state lives on the addon.
  const addon = createRequire(import.meta.url)(ADDON) as Addon & { connection?: Connection };
  if (addon.connection) return addon.connection;
  const receivers = new Map<number, Receiver>();
  addon.connect((target, question, payload) => receivers.get(target)?.(payload, question));
  // process.exit() runs no addon's clean-up.
  process.once("exit", () => addon.now("shutDown", []));
  addon.connection = { addon, receivers, lastTarget: 0, calls: 0 };
  return addon.connection;
}

const connection = connect();
const { addon, receivers } = connection;

function unwrap(outcome: Outcome): unknown {
  if (!outcome) throw new CordonError("memory", "the result does not fit in memory");
  if (outcome.length === 1) return outcome[0];
  const [code, errno, message] = outcome;
  throw new CordonError(code, message, errno);
}

/** Runs an operation that never waits. */
export function callNow<T = void>(operation: string, ...given: Argument[]): T {
  return unwrap(addon.now(operation, given)) as T;
}

/** Runs an operation on a thread of its own. */
export async function call<T = void>(operation: string, ...given: Argument[]): Promise<T> {
  const target = ++connection.lastTarget;
  if (connection.calls++ === 0) addon.keepAlive(true);
  try {
    const outcome = await new Promise((resolve) => {
      receivers.set(target, resolve);
      addon.start(operation, given, target);
    });
    return unwrap(outcome as Outcome) as T;
  } finally {
    receivers.delete(target);
    if (--connection.calls === 0) addon.keepAlive(false);
  }
}

export type Hear = (payload: never) => string | undefined | Promise<string | undefined>;

/** Passes the library's callbacks to `hear`, and its answers back. An exception answers "no". */
export function listen(hear: Hear): { resource: Resource; stop: () => void } {
  async function receive(payload: unknown, question: number): Promise<void> {
    let answer: string | undefined = "no";
    try {
      answer = await hear(payload as never);
    } catch (failure) {
      // No call of the user's need be under way, to be rejected with it.
      process.emitWarning(`a callback failed: ${messageOf(failure)}`, "CordonWarning");
    }
    if (question) callNow("answer", question, answer?.replaceAll("\0", " "));
  }

  const target = ++connection.lastTarget;
  const made = callNow<Resource>("listener", target);
  receivers.set(target, (payload, question) => void receive(payload, question));
  return {
    resource: made,
    stop() {
      receivers.delete(target);
      callNow("release", made);
    },
  };
}
