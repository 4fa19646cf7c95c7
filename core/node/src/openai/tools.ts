// Tools for a plain Agent. Each is one of the library's, on the sandbox of the run that calls it.
import { isDeepStrictEqual } from "node:util";
import { tool, type FunctionTool, type RunContext } from "@openai/agents";
import { CordonError } from "../errors.js";
import { Lazy } from "../lazy.js";
import { Tools } from "../tools.js";
import { planRun, type RunPlan, type SandboxRunOptions } from "./options.js";
import { Workspace } from "./workspace.js";

/** Where a tool of sandboxRun() keeps its settings, for run() to find. Copies of the tool keep it. */
export const PLAN: unique symbol = Symbol("plan");
/** The context of a run that was given a WorkspaceContext, until this package's run() takes it out. */
export const UNOPENED: object = Object.freeze({});

// eslint-disable-next-line @typescript-eslint/no-explicit-any -- it fits an agent with any context
export type SandboxTool = FunctionTool<any, any, string>;
type Given = Record<string, unknown>;

interface Description {
  name: string;
  description: string;
  properties: Record<string, { type: "string" | "integer"; description: string }>;
  required: string[];
}

const NEEDS_RUN = "this tool needs the run() of cordon-sandbox/openai-agents, in place of the SDK's own";

function makeTool(
  { name, description, properties, required }: Description,
  execute: (given: Given, signal: AbortSignal | undefined, context: RunContext | undefined) => Promise<string>,
): SandboxTool {
  return tool({
    name,
    description,
    parameters: { type: "object", properties, required, additionalProperties: true },
    strict: false,
    execute: (given, context, details) => execute(given as Given, details?.signal, context),
    errorFunction(context, failure) {
      // The program is wrong, and the model can do nothing about it.
      if (failure instanceof CordonError && failure.code === "config") throw failure;
      return `Error: ${failure instanceof Error ? failure.message : "the call failed"}`;
    },
  });
}

async function callIn(tools: Tools, name: string, given: Given, signal: AbortSignal | undefined): Promise<string> {
  const present = Object.fromEntries(Object.entries(given).filter(([, value]) => value !== null));
  return (await tools.call(name, present, { signal, toTheEnd: true })).text;
}

function workspaceTool(description: Description, name: string, rename = (given: Given) => given): SandboxTool {
  return makeTool(description, async (given, signal) => {
    const workspace = Workspace.current.getStore();
    if (!workspace) throw new CordonError("config", NEEDS_RUN);
    return callIn(workspace.tools, name, rename(given), signal);
  });
}

function describeRun(options: SandboxRunOptions): Description {
  const sentences = [`Runs a ${options.interpreter ?? "python3"} script in a sandbox, and gives its output.`];
  sentences.push("It starts in the workspace, which has the user's files. Write the files that you make there.");
  if (Array.isArray(options.packages)) sentences.push(`These packages are installed: ${options.packages.join(", ")}.`);
  for (const { env, host } of options.secrets ?? []) sentences.push(`$${env} is a credential for ${String(host)}.`);
  const code = { type: "string" as const, description: "The whole script. Print what you want to see." };
  return { name: "sandbox_run", description: sentences.join(" "), properties: { code }, required: ["code"] };
}

/** Runs the model's code. Its options are those of the whole run's sandbox. Disposing of it closes the sandbox that
 * `persist` keeps under the SDK's own run(). */
export function sandboxRun(options: SandboxRunOptions = {}): SandboxTool & AsyncDisposable {
  const plan: RunPlan = planRun(options);
  const kept = new Lazy(() => Tools.open(plan.settings));

  async function execute({ code }: Given, signal: AbortSignal | undefined, context?: RunContext): Promise<string> {
    const call = (tools: Tools): Promise<string> => {
      return callIn(tools, "execute_code", { code, language: plan.language }, signal);
    };
    const workspace = Workspace.current.getStore();
    if (workspace && !isDeepStrictEqual(workspace.settings, plan.settings)) {
      const advice = "give WorkspaceContext the same as its `sandbox`, or this agent a run() of its own";
      throw new CordonError("config", `this sandboxRun() has other settings than the run's sandbox; ${advice}`);
    }
    if (workspace) return call(workspace.tools);
    if (context?.context === UNOPENED) throw new CordonError("config", NEEDS_RUN);
    if (plan.persist) return call(await kept.get());
    const fresh = await Tools.open(plan.settings);
    return call(fresh).finally(() => fresh.close());
  }

  const members = { [PLAN]: plan, [Symbol.asyncDispose]: () => kept.close() };
  return Object.assign(makeTool(describeRun(options), execute), members);
}

const path = { type: "string", description: "Relative to the workspace." } as const;

export function sandboxExec(): SandboxTool {
  const description = "Runs a line of shell in the sandbox's workspace, and gives its output and exit code.";
  const command = { type: "string", description: "A line for bash." } as const;
  const own = { name: "sandbox_exec", description, properties: { command }, required: ["command"] };
  return workspaceTool(own, "exec_command", (given) => ({ cmd: given.command }));
}

export function sandboxReadFile(): SandboxTool {
  const description = "Reads a text file in the sandbox. A long one comes in parts.";
  const offset = { type: "integer", description: "The first line to give, counting from 1." } as const;
  const properties = { path, offset };
  return workspaceTool({ name: "sandbox_read_file", description, properties, required: ["path"] }, "read_file");
}

export function sandboxWriteFile(): SandboxTool {
  const description = "Makes or replaces a text file in the sandbox, and the directories above it.";
  const properties = { path, content: { type: "string", description: "All that the file is to hold." } } as const;
  const required = ["path", "content"];
  return workspaceTool({ name: "sandbox_write_file", description, properties, required }, "write_file");
}

export function sandboxListFiles(): SandboxTool {
  const description = "Lists the files in the sandbox's workspace, or in one of its directories.";
  const depth = { type: "integer", description: "How many levels to list. The default is 2." } as const;
  const properties = { path, depth };
  return workspaceTool({ name: "sandbox_list_files", description, properties, required: [] }, "list_files");
}
