// The policy core: decisions about tools, hosts and secrets, with no sandbox.
import { messageOf } from "./errors.js";
import { closeWhenCollected, Handle, openListener } from "./handle.js";
import { callNow, type Argument, type Resource } from "./native.js";
import { hearSettings, settingsArgument, type Settings, type SettingsEvent } from "./settings.js";

export interface Decision {
  allowed: boolean;
  mustSandbox: boolean;
  mustInspect: boolean;
  reason: "allowed" | "requires-sandbox" | "denied" | "not-in-allow-list" | "validator" | "ask" | (string & {});
  message: string;
}

export interface PolicyEvent {
  kind: "tool" | "host" | "secret";
  subject: string;
  /** A tool's, as JSON text. */
  arguments: string | undefined;
  decision: Decision;
}

/** Gives undefined to allow the call, or the reason to refuse it. */
// eslint-disable-next-line @typescript-eslint/no-explicit-any -- each tool has arguments of its own
export type Validator = (tool: string, given: any) => string | undefined | Promise<string | undefined>;

export interface PolicySettings extends Settings {
  /** By a pattern for tools' names. */
  validators?: Readonly<Record<string, Validator>>;
  /** Hears every decision. */
  listener?: (event: PolicyEvent) => void;
}

export interface Destination {
  port?: number;
  address?: string;
  method?: string;
  path?: string;
  /** Asks whether the secret in this variable may be sent there. */
  secret?: string;
}

/** What a tool that requires the sandbox runs there: `argv`, or `code`. */
export interface Route {
  argv?: string[];
  code?: string;
  language?: string;
  args?: string[];
  stdin?: string;
  workdir?: string;
}

/** An object, or JSON text as a model gives it. */
export type ToolArguments = object | string;

export function argumentsText(given: ToolArguments): string {
  return typeof given === "string" ? given : JSON.stringify(given);
}

type RawDecision = [number, number, number, string, string];
type RawEvent = SettingsEvent | ["decision", PolicyEvent["kind"], string, string | null, RawDecision];

function readDecision([allowed, mustSandbox, mustInspect, reason, message]: RawDecision): Decision {
  return { allowed: !!allowed, mustSandbox: !!mustSandbox, mustInspect: !!mustInspect, reason, message };
}

function listenForEvents({ listener, ...settings }: PolicySettings): Handle {
  return openListener((event: RawEvent) => {
    if (event[0] !== "decision") return hearSettings(settings, event);
    const [, kind, subject, given, decision] = event;
    listener?.({ kind, subject, arguments: given ?? undefined, decision: readDecision(decision) });
    return undefined;
  });
}

/** An empty answer lets the call pass. */
function listenForChecks(validator: Validator): Handle {
  return openListener(async ([, tool, given]: [string, string, string]) => {
    try {
      const verdict: unknown = await validator(tool, JSON.parse(given));
      if (verdict === undefined) return "";
      return typeof verdict === "string" && verdict ? verdict : "a validator must return undefined to allow a call";
    } catch (failure) {
      return messageOf(failure) || "its validator failed";
    }
  });
}

function build({ validators = {}, ...settings }: PolicySettings): Handle {
  const { listener: _listener, ...keys } = settings;
  const stops: (() => void)[] = [];
  const stopAll = (): void => stops.forEach((stop) => stop());
  function borrow(listener: Handle): Resource {
    const { resource, end } = listener.hold();
    stops.push(end, () => void listener.close());
    return resource;
  }

  try {
    const given: Argument[] = [settingsArgument({ config: false, ...keys }), borrow(listenForEvents(settings))];
    for (const [pattern, check] of Object.entries(validators)) given.push(pattern, borrow(listenForChecks(check)));
    return new Handle("policy", callNow<Resource>("policy", ...given)).afterClose(stopAll);
  } catch (failure) {
    stopAll();
    throw failure;
  }
}

/** The config's `tools`, `network` and `secrets`. It reads no config file unless `config` names one. */
export class Policy {
  /** @internal */
  readonly handle: Handle;

  constructor(settings: PolicySettings = {}) {
    this.handle = build(settings);
    closeWhenCollected(this, this.handle);
  }

  /** Without arguments, as when listing tools, only the name is checked. */
  async checkTool(tool: string, given?: ToolArguments): Promise<Decision> {
    const text = given === undefined ? undefined : argumentsText(given);
    return readDecision(await this.handle.call<RawDecision>("checkTool", tool, text));
  }

  /** What is left out passes if some value of it would. */
  async checkHost(host: string, { port = 0, address, method, path, secret }: Destination = {}): Promise<Decision> {
    return readDecision(await this.handle.call<RawDecision>("checkHost", host, address, method, path, port, secret));
  }

  /** Decides one call, asking a person if the rules say so, and rejects if it may not go ahead. It gives a route if
   * that must run in a sandbox, in place of the tool's own body. */
  async admit(tool: string, given: ToolArguments = {}): Promise<Route | undefined> {
    const route = await this.handle.call<string | null>("admit", tool, argumentsText(given));
    return route === null ? undefined : (JSON.parse(route) as Route);
  }
}
