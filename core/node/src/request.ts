// From a call's options to the library's request, and from its result back.
import { Socket } from "node:net";
import type { WritableStream } from "node:stream/web";
import { bytesOf, isContent, isLarge, type Content } from "./content.js";
import { CordonError, refuseUnknown } from "./errors.js";
import { camelCase } from "./json.js";
import { decodeName, encodeName } from "./names.js";
import { callNow, type Argument, type Resource } from "./native.js";
import { makeResult, type CellValue, type Change, type Result, type ResultFields } from "./result.js";
import { optionText, type Duration } from "./settings.js";

/** Asks start() for a stream. */
export const PIPE: unique symbol = Symbol("PIPE");

/** Text, bytes, a stream, or an open file's descriptor. */
export type Input = Content | AsyncIterable<string | Uint8Array> | number;
type WebStream = Pick<WritableStream<Uint8Array>, "getWriter">;
/** A function for each chunk, a stream, which is left open, or a descriptor. A promise holds the next chunk back. */
export type Output = ((chunk: Buffer) => unknown) | NodeJS.WritableStream | WebStream | number;

export interface CommandOptions {
  env?: Readonly<Record<string, string | undefined | null>>;
  workdir?: string;
  user?: string;
  tty?: { rows: number; columns: number };
  timeout?: Duration;
  cpuTime?: Duration;
  /** Bytes of each captured stream. */
  maxOutput?: number | string;
  trackChanges?: boolean;
  /** A host directory that gets the changed files. */
  out?: string;
  signal?: AbortSignal;
}

export interface RunOptions extends CommandOptions {
  stdin?: Input;
  stdout?: Output;
  stderr?: Output;
}

export interface StartOptions extends CommandOptions {
  stdin?: Input | typeof PIPE;
  stdout?: Output | typeof PIPE;
  stderr?: Output | typeof PIPE;
}

export interface CodeOptions {
  args?: readonly string[];
  /** The name that the script has in tracebacks. */
  fileName?: string;
  /** A name, under which the code keeps its state. */
  context?: string;
}

export interface Job {
  argv?: readonly string[] | undefined;
  code?: string;
  language?: string | undefined;
  program?: Resource;
  /** The sandbox is closed next. */
  last?: boolean;
  /** It ends by itself, so it may wait its turn while descriptors are short. */
  isAwaited?: boolean;
  options: StartOptions & CodeOptions;
}

/** Those of a one-off call's options that belong to its command alone. */
export const PER_CALL: readonly string[] =
  "args stdin stdout stderr workdir tty trackChanges out fileName context signal".split(" ");
const ALL_OPTIONS = [...PER_CALL, "env", "user", "timeout", "cpuTime", "maxOutput"];

export function commandJob(argv: readonly string[], options: StartOptions): Job {
  if ("args" in options) throw new CordonError("invalid", "`args` is for code; a command's go in its array");
  return { argv, options };
}

export function codeJob(code: string, language: string | undefined, options: StartOptions & CodeOptions): Job {
  if (typeof code !== "string") throw new CordonError("invalid", "give the code as a string");
  if (language !== undefined && typeof language !== "string") {
    throw new CordonError("invalid", "the language comes before the options; give undefined for the default");
  }
  return { argv: options.args, code, language, options };
}

function words(argv: unknown): Argument {
  if (!Array.isArray(argv)) {
    throw new CordonError("invalid", 'give a command as an array; for a line of shell, use runCode(line, "bash")');
  }
  return (argv as string[]).map(encodeName);
}

function variables(env: CommandOptions["env"]): string[] {
  return Object.entries(env ?? {}).flatMap(([name, value]) => {
    if (name.includes("=")) throw new CordonError("invalid", `the name of the variable '${name}' may not hold =`);
    return value === undefined || value === null ? [] : [`${name}=${value}`];
  });
}

function streamArgument(name: string, given: unknown, isValid: boolean): string | undefined {
  if (given === undefined) return undefined;
  if (typeof given === "number" && Number.isInteger(given) && given < 2 ** 31) return String(given);
  if (given === PIPE || isValid) return "pipe";
  throw new CordonError("invalid", `${name} cannot take this ${typeof given}; see docs/typescript.md`);
}

function inputArgument(given: unknown): string | undefined {
  if (isContent(given)) return isLarge(given) ? "pipe" : undefined;
  return streamArgument("stdin", given, Symbol.asyncIterator in Object(given));
}

function outputArgument(name: string, given: unknown): string | undefined {
  const isStream = "write" in Object(given) || "getWriter" in Object(given);
  return streamArgument(name, given, typeof given === "function" || isStream);
}

function amount(name: string, value: unknown): string | undefined {
  return value === undefined ? undefined : optionText(name, value);
}

function terminalSize(tty: CommandOptions["tty"]): number[] {
  if (!tty) return [0, 0];
  const size = [tty.rows, tty.columns];
  if (size.every((each) => each >= 1 && each <= 0xffff)) return size;
  throw new CordonError("invalid", "tty takes {rows, columns}, each from 1 to 65535");
}

export interface Request {
  resource: Resource;
  stdin: Socket | null;
  stdout: Socket | null;
  stderr: Socket | null;
}

function socketOn(fd: number, writable: boolean): Socket | null {
  return fd < 0 ? null : new Socket({ fd, writable, readable: !writable });
}

/** The arguments are in the order that ../command.c gives. */
export function makeRequest({ argv = [], code, language, program, last = false, options }: Job): Request {
  refuseUnknown(options, ALL_OPTIONS, "a call");
  options.signal?.throwIfAborted();
  const [resource, stdin, stdout, stderr] = callNow<[Resource, number, number, number]>(
    "request",
    words(argv),
    code,
    language,
    variables(options.env),
    options.workdir && encodeName(options.workdir),
    options.user,
    options.fileName,
    options.context,
    isContent(options.stdin) && !isLarge(options.stdin) ? bytesOf(options.stdin) : undefined,
    inputArgument(options.stdin),
    outputArgument("stdout", options.stdout),
    outputArgument("stderr", options.stderr),
    ...terminalSize(options.tty),
    amount("timeout", options.timeout),
    amount("cpuTime", options.cpuTime),
    amount("maxOutput", options.maxOutput),
    Number(Boolean(options.trackChanges) || options.out !== undefined),
    Number(last),
    program,
  );
  return { resource, stdin: socketOn(stdin, true), stdout: socketOn(stdout, false), stderr: socketOn(stderr, false) };
}

export type RawResult = [json: string, stdout: Buffer, stderr: Buffer];

function withExactPath<T extends { path: string; path_base64?: string }>({ path_base64: exact, ...item }: T): T {
  return { ...item, path: exact ? decodeName(Buffer.from(exact, "base64")) : item.path } as T;
}

export function readResult([json, stdout, stderr]: RawResult): Result {
  const fields = camelCase<ResultFields>(JSON.parse(json) as object);
  fields.usage &&= camelCase(fields.usage);
  if (fields.changes) fields.changes = fields.changes.map(withExactPath<Change>);
  if (fields.held) fields.held = fields.held.map(withExactPath);
  if (fields.results) fields.results = fields.results.map(camelCase<CellValue>);
  return makeResult(fields, stdout, stderr);
}
