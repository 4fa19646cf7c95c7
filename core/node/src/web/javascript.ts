// Runs JavaScript in the worker, much as Node would. These functions are sent there as text, as those of inside.ts are.
import type { Host, Job, Stream } from "./protocol.js";

/** console.log()'s line. Values are written as Node writes short ones, and never wrapped. */
export function formatLine(values: unknown[]): string {
  function members(value: object, outer: object[]): string[] {
    const show = (item: unknown): string => inspect(item, [...outer, value]);
    if (value instanceof Map) return [...value].map(([key, item]) => `${show(key)} => ${show(item)}`);
    if (Symbol.iterator in value && !("next" in value)) return [...(value as Iterable<unknown>)].map(show);
    const name = (key: string): string => (/^[A-Za-z_$][\w$]*$/.test(key) ? key : `'${key}'`);
    return Object.entries(value).map(([key, item]) => `${name(key)}: ${show(item)}`);
  }

  function inspect(value: unknown, outer: object[]): string {
    if (typeof value === "string") return outer.length ? `'${JSON.stringify(value).slice(1, -1)}'` : value;
    if (typeof value === "bigint") return `${value}n`;
    if (typeof value === "function") return `[Function: ${value.name || "anonymous"}]`;
    if (Object.is(value, -0)) return "-0";
    if (typeof value !== "object" || value === null || value instanceof RegExp) return String(value);
    if (value instanceof Error) return `${value.name}: ${value.message}`;
    if (value instanceof Date) return value.toJSON() ?? "Invalid Date";
    if (outer.includes(value)) return "[Circular]";
    const items = members(value, outer);
    const isList = Array.isArray(value) || ArrayBuffer.isView(value);
    const inside = items.length ? ` ${items.join(", ")} ` : "";
    const kind = (value.constructor as { name?: string } | undefined)?.name ?? "Object";
    const count = isList || value instanceof Map || value instanceof Set ? `(${items.length})` : "";
    const prefix = kind === "Object" || kind === "Array" ? "" : `${kind}${count} `;
    return prefix + (isList ? `[${inside}]` : `{${inside}}`);
  }

  const [first, ...rest] = values;
  function substitute(code: string): string {
    if (code === "%%") return "%";
    if (rest.length === 0) return code;
    const value = rest.shift();
    if (code === "%c") return "";
    if (code === "%j") return JSON.stringify(value);
    if (code === "%i") return String(Math.trunc(Number(value)));
    return inspect(code === "%d" || code === "%f" ? Number(value) : value, []);
  }

  if (values.length === 0) return "\n";
  const start = typeof first === "string" && rest.length ? first.replace(/%[sdifoOjc%]/g, substitute) : first;
  return `${[start, ...rest].map((value) => inspect(value, [])).join(" ")}\n`;
}

export async function runJavaScript(job: Job, host: Host, format: typeof formatLine): Promise<void> {
  type Callback = (...given: unknown[]) => unknown;
  type Schedule = (callback: () => void, delay?: number) => number;
  const later: Schedule = self.setTimeout.bind(self);
  const repeat: Schedule = self.setInterval.bind(self);
  const clear = self.clearTimeout.bind(self);

  function fail(failure: unknown): void {
    host.write("stderr", format(["Uncaught", failure]));
    host.end(1);
  }

  // The program ends when nothing that it started is still to come.
  const pending = new Set<unknown>();
  function settle(item: unknown): void {
    pending.delete(item);
    // Two turns, since the browser reports an unhandled rejection in a turn of its own.
    if (pending.size === 0) later(() => later(() => pending.size === 0 && host.end(0)));
  }

  function timer(schedule: Schedule, isOnce: boolean): Callback {
    return (callback, delay, ...given) => {
      const id = schedule(() => {
        if (isOnce) settle(id);
        (callback as Callback)(...given);
      }, delay as number);
      pending.add(id);
      return id;
    };
  }

  function cancel(id: number): void {
    clear(id);
    settle(id);
  }

  function watchPromises(owner: object): void {
    for (const [name, { value }] of Object.entries(Object.getOwnPropertyDescriptors(owner))) {
      if (typeof value !== "function" || !/^(?!constructor)[a-z]/.test(name)) continue;
      (owner as Record<string, Callback>)[name] = function (this: unknown, ...given) {
        const made = (value as Callback).apply(this, given);
        if (!(made instanceof Promise)) return made;
        pending.add(made);
        return made.finally(() => settle(made));
      };
    }
  }

  const timers = { setTimeout: timer(later, true), setInterval: timer(repeat, false) };
  Object.assign(self, timers, { clearTimeout: cancel, clearInterval: cancel });
  const owners = [self.SubtleCrypto?.prototype, Blob.prototype, Response.prototype, WebAssembly];
  for (const owner of [...owners, ReadableStreamDefaultReader.prototype]) watchPromises(owner ?? {});

  const printer = (stream: Stream): Callback => {
    return (...values) => host.write(stream, format(values));
  };
  const [out, err] = [printer("stdout"), printer("stderr")];
  Object.assign(console, { log: out, info: out, debug: out, dir: out, table: out, warn: err, error: err, trace: err });
  console.assert = (isTrue, ...values: unknown[]) => {
    if (!isTrue) host.write("stderr", `Assertion failed${values.length ? ": " : ""}${format(values)}`);
  };
  addEventListener("error", (event) => (event.preventDefault(), fail(event.error)));
  addEventListener("unhandledrejection", (event) => (event.preventDefault(), fail(event.reason)));

  // A function's body, so that it may use `await`.
  const AsyncFunction = (0, eval)("(async () => {}).constructor") as new (code: string) => () => Promise<void>;
  host.start();
  pending.add(job);
  try {
    await new AsyncFunction(job.code.replace(/^\ufeff?#!/, "//"))();
    settle(job);
  } catch (failure) {
    fail(failure);
  }
}
