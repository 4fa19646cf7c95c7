// Puts any framework's tools behind a policy. The library decides; this file knows only where each keeps its body.
import { executorForModel, type SandboxSource } from "./create.js";
import { CordonError, refuseUnknown } from "./errors.js";
import type { Executor } from "./executor.js";
import { Policy, type Decision, type PolicySettings, type Route, type ToolArguments } from "./policy.js";
import { describeResult } from "./result.js";
import type { ToolRules } from "./settings.js";
import { shellWord } from "./shell.js";

export interface MandatorySettings extends ToolRules, Pick<PolicySettings, "validators" | "listener" | "onQuestion"> {
  /** Where the arguments of the tools in `requireSandbox` run. The default is that of createSandbox(). */
  sandbox?: SandboxSource;
}

export interface MandatorySandbox extends AsyncDisposable {
  /** Gives guarded copies of a tool, an array of tools, or an object of them by name. */
  wrap<T extends object>(tools: T): T;
  check(tool: string, given?: ToolArguments): Promise<Decision>;
  dispose(): Promise<void>;
}

type Body = (...given: unknown[]) => unknown;

interface AnyTool {
  name?: unknown;
  type?: unknown;
  responseFormat?: unknown;
  execute?: Body;
  invoke?: Body;
  _call?: Body;
}

/** Gives the text of what ran in the sandbox, or undefined if the tool's own body may run. */
type Divert = (given: ToolArguments, details: unknown) => Promise<string | undefined>;

async function runRoute(executor: Executor, route: Route, signal: AbortSignal | undefined): Promise<string> {
  const { argv = [], code, ...options } = route;
  if (code !== undefined) return describeResult(await executor.execute(code, { ...options, signal }));
  const line = argv.map(shellWord).join(" ");
  return describeResult(await executor.execute(line, { ...options, language: "bash", signal }));
}

function signalIn(details: unknown): AbortSignal | undefined {
  const { signal, abortSignal } = Object(details) as Record<string, unknown>;
  return [signal, abortSignal].find((each) => each instanceof AbortSignal);
}

function asJson(given: unknown): string {
  return JSON.stringify(given ?? {});
}

function copyWith(tool: object, members: AnyTool): object {
  return Object.assign(Object.create(Object.getPrototypeOf(tool) as object) as object, tool, members);
}

/** The OpenAI Agents SDK ends the whole run if `invoke` throws, so a refusal is the tool's output. */
function guardOpenAi(tool: AnyTool, invoke: Body, divert: Divert): object {
  return copyWith(tool, {
    async invoke(context, input, details) {
      let output;
      try {
        output = await divert(input as string, details);
      } catch (failure) {
        if (failure instanceof CordonError) return `Error: ${failure.message}`;
        throw failure;
      }
      return output ?? invoke.call(tool, context, input, details);
    },
  });
}

/** Every way to call a LangChain tool ends in `_call`. */
function guardLangChain(tool: AnyTool, body: Body, divert: Divert): object {
  return copyWith(tool, {
    async _call(given, manager, config) {
      const output = await divert(asJson(given), config);
      if (output === undefined) return body.call(tool, given, manager, config);
      return tool.responseFormat === "content_and_artifact" ? [output, undefined] : output;
    },
  });
}

function guardExecute(tool: AnyTool, body: Body, divert: Divert): object {
  async function execute(...given: unknown[]): Promise<unknown> {
    return (await divert(asJson(given[0]), given[1])) ?? body.apply(tool, given);
  }

  // Vercel's `ai` takes a generator's values as progress, and its last as the output.
  async function* stream(...given: unknown[]): AsyncGenerator {
    const output = await execute(...given);
    if (typeof output === "string") yield output;
    else yield* output as AsyncIterable<unknown>;
  }

  const isGenerator = Object.prototype.toString.call(body) === "[object AsyncGeneratorFunction]";
  return copyWith(tool, { execute: isGenerator ? stream : execute });
}

function guard(tool: AnyTool, name: string, divert: Divert): object {
  if (typeof tool._call === "function") return guardLangChain(tool, tool._call, divert);
  if (typeof tool.execute === "function") return guardExecute(tool, tool.execute, divert);
  if (tool.type === "function" && typeof tool.invoke === "function") return guardOpenAi(tool, tool.invoke, divert);
  throw new CordonError("invalid", `the tool '${name}' has no body that runs here, so no policy can hold it`);
}

const RULES = ["allow", "deny", "ask", "approved", "requireSandbox", "routes"];

/** Puts tools under `allow`, `deny`, `ask` and `requireSandbox`. Every call is checked. */
export function mandatorySandbox(settings: MandatorySettings = {}): MandatorySandbox {
  refuseUnknown(settings, [...RULES, "sandbox", "validators", "listener", "onQuestion"], "mandatorySandbox");
  const { sandbox = {}, validators, listener, onQuestion, ...tools } = settings;
  const policy = new Policy({ tools, validators, listener, onQuestion });
  const executor = executorForModel(sandbox);

  function wrapOne(tool: AnyTool, name: unknown = tool.name): object {
    if (typeof name !== "string") throw new CordonError("invalid", "a tool has no name; give tools as {NAME: tool}");
    return guard(tool, name, async (given, details) => {
      const route = await policy.admit(name, given);
      const signal = signalIn(details);
      signal?.throwIfAborted();
      return route && runRoute(executor, route, signal);
    });
  }

  function wrap(given: object): object {
    if (Array.isArray(given)) return given.map((tool: AnyTool) => wrapOne(tool));
    const entries = Object.entries(given) as [string, AnyTool][];
    const isByName = !("name" in given && typeof given.name === "string");
    if (isByName && entries.every(([, tool]) => typeof tool === "object")) {
      return Object.fromEntries(entries.map(([name, tool]) => [name, wrapOne(tool, name)]));
    }
    return wrapOne(given);
  }

  return {
    wrap: wrap as MandatorySandbox["wrap"],
    check: (tool, given) => policy.checkTool(tool, given),
    dispose: () => executor.dispose(),
    [Symbol.asyncDispose]: () => executor.dispose(),
  };
}
