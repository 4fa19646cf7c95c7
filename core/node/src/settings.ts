// Options as the top layer of a config. The library checks them.
import { CordonError } from "./errors.js";
import { openListener, type Handle } from "./handle.js";
import { toJson } from "./json.js";
import { PACKAGE, type Argument } from "./native.js";

/** Seconds, or text such as "500ms" or "2m". */
export type Duration = number | string;
/** MiB, or text such as "2G". */
export type Size = number | string;
type Some<T> = T | readonly T[];
type Keys = Readonly<Record<string, unknown>>;

export interface Question {
  kind: "host" | "tool" | "port";
  subject: string;
  /** A tool's arguments, as JSON that the model wrote. */
  detail: string;
  sandbox: string | undefined;
  text: string | undefined;
}

/** Undefined leaves the question to `cordon watch`. */
export type Answer = "once" | "run" | "always" | "no" | boolean | undefined;

export interface Limits {
  memory?: Size;
  pids?: number;
  cpus?: number;
  disk?: Size;
  stack?: Size;
}

export interface NetworkRules {
  mode?: "none" | "all";
  allow?: Some<string | Keys>;
  deny?: Some<string | Keys>;
  ask?: boolean;
  allowPrivate?: Some<string>;
  resolve?: Readonly<Record<string, string>>;
  caFile?: string;
}

export interface ToolRules {
  allow?: Some<string>;
  deny?: Some<string>;
  ask?: Some<string>;
  approved?: Some<string>;
  requireSandbox?: Some<string>;
  routes?: Readonly<Record<string, { command?: string; code?: string; language?: string }>>;
}

/** The config's keys, as docs/keys.md lists them, and the command's options for keys that lie inside another. */
export interface Settings extends Omit<Limits, "memory"> {
  /** A file to read after the system's and the user's, or false for no file at all. */
  config?: string | false;
  onQuestion?: (question: Question) => Answer | Promise<Answer>;
  /** Hears of slow work while a sandbox opens, such as a pull. */
  onProgress?: (line: string) => void;

  timeout?: Duration;
  compileTimeout?: Duration;
  cpuTime?: Duration;
  /** The limit; or, as an object, the key for an agent's notes. */
  memory?: Size | { path: string; summaryTokens?: number };
  compileMemory?: Size;
  /** Bytes, or text such as "64K". */
  maxOutput?: number | string;
  bestEffort?: Some<string>;
  read?: Some<string>;
  write?: Some<string>;
  hide?: Some<string>;
  user?: string;
  ask?: boolean;
  allowHosts?: Some<string>;
  denyHosts?: Some<string>;

  agent?: Keys;
  archives?: Keys;
  audit?: string;
  backend?: Some<string>;
  backends?: Keys;
  baseInstructions?: string;
  buckets?: Some<string | Keys>;
  cache?: "none" | "auto";
  caches?: Keys;
  client?: string;
  dryRun?: boolean | "off" | "on" | "copy" | "overlay";
  env?: Readonly<Record<string, string | Keys>>;
  envFile?: Some<string>;
  home?: string;
  image?: string;
  images?: Keys;
  inputs?: Some<string>;
  instructions?: string;
  language?: string;
  limits?: Keys;
  manifest?: string;
  manifestSources?: Some<string>;
  name?: string;
  network?: boolean | "none" | "all" | NetworkRules;
  ownKernel?: boolean;
  packages?: { pip?: Some<string>; npm?: Some<string> } & Keys;
  paths?: { read?: Some<string | Keys>; write?: Some<string | Keys>; hide?: Some<string | Keys> };
  pluginDirs?: Some<string>;
  plugins?: Keys;
  ports?: Some<number | string | Keys>;
  preload?: Readonly<Record<string, Some<string>>>;
  profile?: string;
  reachable?: boolean;
  registries?: boolean;
  review?: boolean;
  runAs?: string;
  runtimes?: Keys;
  secrets?: Some<string | Keys>;
  skills?: Some<string>;
  snapshot?: string;
  ssh?: Some<string>;
  toolchains?: Some<string>;
  tools?: ToolRules;
  unconfined?: boolean;
  warm?: boolean;
  workspace?: string;
  wrappers?: Some<string>;
}

const OPTIONS = new Map(
  Object.entries({
    timeout: "limits.timeout",
    compileTimeout: "limits.compile_timeout",
    cpuTime: "limits.cpu_time",
    bestEffort: "limits.best_effort",
    memory: "limits.memory",
    compileMemory: "limits.compile_memory",
    stack: "limits.stack",
    pids: "limits.pids",
    cpus: "limits.cpus",
    disk: "limits.disk",
    maxOutput: "limits.output",
    read: "paths.read",
    write: "paths.write",
    hide: "paths.hide",
    user: "run_as",
    allowHosts: "network.allow",
    denyHosts: "network.deny",
    ask: "network.ask",
  }),
);

/** A value as the command line would have it. */
export function optionText(name: string, value: unknown): string {
  // 0 is no limit, so nothing else may be rounded to it.
  if (typeof value === "number" && value > 0 && !Number.isInteger(value)) return Math.max(value, 1e-9).toFixed(9);
  if (typeof value === "string" || typeof value === "number" || typeof value === "boolean") return String(value);
  throw new CordonError("invalid", `the option ${name} takes a string or a number`);
}

export type SettingsEvent =
  | ["question", Question["kind"], string, string, string | null, string | null]
  | ["progress", string];

export async function hearSettings(settings: Settings, event: SettingsEvent): Promise<string | undefined> {
  if (event[0] === "progress") {
    settings.onProgress?.(event[1]);
    return undefined;
  }
  const [, kind, subject, detail, sandbox, text] = event;
  const question = { kind, subject, detail, sandbox: sandbox ?? undefined, text: text ?? undefined };
  const answer = await settings.onQuestion?.(question);
  if (typeof answer === "boolean") return answer ? "once" : "no";
  if (answer === undefined || ["once", "run", "always", "no"].includes(answer)) return answer;
  throw new CordonError("invalid", `an answer is "once", "run", "always", "no" or a boolean, not ${toJson(answer)}`);
}

/** The list that ../settings.c reads, but for its listener. */
function layOut(settings: Settings): Argument[] {
  const { config, onQuestion: _question, onProgress: _progress, ...rest } = settings;
  const keys: Record<string, unknown> = {};
  const options: string[] = [];
  for (const [name, value] of Object.entries(rest) as [string, unknown][]) {
    const key = OPTIONS.get(name);
    const isNotes = name === "memory" && typeof value === "object";
    if (value === undefined || value === null) continue;
    if (name === "network" && typeof value === "boolean") keys[name] = value ? "all" : "none";
    else if (!key || isNotes) keys[name] = value;
    else for (const item of [value].flat()) options.push(key, optionText(name, item), `the option ${name}`);
  }
  return [Number(config !== false), config === false ? undefined : config, PACKAGE, toJson(keys), options];
}

/** For a call that keeps no config, and so no callback. */
export function settingsArgument(settings: Settings): Argument {
  return [...layOut(settings), undefined];
}

/** Makes an object from settings. Their callbacks last for as long as it, or anything else, holds `listener`. */
export async function openWithSettings(
  settings: Settings,
  open: (argument: Argument, listener: Handle | undefined) => Promise<Handle>,
): Promise<Handle> {
  const laidOut = layOut(settings);
  if (!settings.onQuestion && !settings.onProgress) return open([...laidOut, undefined], undefined);
  const listener = openListener((event: SettingsEvent) => hearSettings(settings, event));
  const stop = (): void => void listener.close();
  try {
    const made = await listener.use((resource) => open([...laidOut, resource], listener));
    return made.afterClose(stop);
  } catch (failure) {
    stop();
    throw failure;
  }
}
