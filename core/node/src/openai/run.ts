// The SDK's run(), with a sandbox around it.
import { isDeepStrictEqual } from "node:util";
import { run as runWithSdk, StreamedRunResult } from "@openai/agents";
import type { Agent, AgentInputItem, NonStreamRunOptions, Runner, RunResult, RunState } from "@openai/agents";
import type { StreamRunOptions } from "@openai/agents";
import { CordonError } from "../errors.js";
import type { Settings } from "../settings.js";
import type { RunPlan } from "./options.js";
import { extendStreamed } from "./stream.js";
import { PLAN, UNOPENED } from "./tools.js";
import { Workspace, type WorkspaceOptions } from "./workspace.js";

// eslint-disable-next-line @typescript-eslint/no-explicit-any -- as the SDK's own run() has it
type AnyAgent = Agent<any, any>;
type Input<Context, A extends AnyAgent> = string | AgentInputItem[] | RunState<Context, A>;

const WORKSPACE: unique symbol = Symbol("workspace");

interface OwnOptions {
  /** In place of the SDK's default one. */
  runner?: Runner;
  [WORKSPACE]?: WorkspaceOptions;
}

type Plain<Context> = NonStreamRunOptions<Context, AnyAgent> & OwnOptions;
type Streaming<Context> = StreamRunOptions<Context, AnyAgent> & OwnOptions;
type Either = Plain<unknown> | Streaming<unknown>;

/** Options for run(). Beside its own, it takes the SDK's, such as `stream` and `context`; or spread it among them. */
export function WorkspaceContext<Context = undefined>(
  options: WorkspaceOptions & Streaming<Context>,
): Streaming<Context>;
export function WorkspaceContext<Context = undefined>(
  options?: WorkspaceOptions & Plain<Context>,
): Omit<Plain<Context>, "stream">;
export function WorkspaceContext(options: WorkspaceOptions & Either = {}): Either {
  const { inputFiles, onFileOutput, onWorkspaceSnapshot, sandboxName, skipInputSeed, sandbox, ...rest } = options;
  const own = { inputFiles, onFileOutput, onWorkspaceSnapshot, sandboxName, skipInputSeed, sandbox };
  return { context: UNOPENED, ...rest, [WORKSPACE]: own };
}

/** Those of the agent, and of every agent that it can hand off to. */
function plansOf(first: AnyAgent): RunPlan[] {
  const agents = new Set([first]);
  for (const agent of agents) {
    for (const handoff of agent.handoffs) agents.add("agent" in handoff ? handoff.agent : handoff);
  }
  const tools = [...agents].flatMap((agent) => agent.tools as { [PLAN]?: RunPlan }[]);
  return tools.flatMap((tool) => tool[PLAN] ?? []);
}

function settingsFor(agent: AnyAgent, options: WorkspaceOptions): Settings {
  const plans = plansOf(agent);
  if (options.sandboxName !== undefined && plans.some((plan) => plan.persist === false)) {
    throw new CordonError("config", "a sandboxName keeps the files, and `persist: false` forbids that; drop one");
  }
  const settings = options.sandbox ?? plans[0]?.settings ?? {};
  if (plans.some((plan) => !isDeepStrictEqual(plan.settings, settings))) {
    throw new CordonError("config", "a run has one sandbox, so each sandboxRun() needs the same settings");
  }
  return settings;
}

// A run that waits for an approval goes on from its state, and needs the files that it had.
const suspended = new WeakMap<object, Workspace>();
const abandoned = new FinalizationRegistry<Workspace>((workspace) => void workspace.close().catch(() => {}));

async function begin(agent: AnyAgent, input: unknown, options: WorkspaceOptions): Promise<Workspace> {
  const resumed = suspended.get(input as object);
  if (resumed) {
    suspended.delete(input as object);
    abandoned.unregister(resumed);
  }
  const workspace = resumed ?? (await Workspace.open(settingsFor(agent, options), options.sandboxName));
  // Seeding again would undo what the run has done to its inputs.
  const isContinued = typeof input === "object" && !Array.isArray(input) && options.sandboxName !== undefined;
  try {
    if (!resumed && !isContinued && !options.skipInputSeed) await workspace.seed(options.inputFiles ?? []);
    await workspace.watch(options);
  } catch (failure) {
    await workspace.close();
    throw failure;
  }
  return workspace;
}

interface Outcome {
  state: object;
  interruptions: unknown[];
}

async function finish(workspace: Workspace, options: WorkspaceOptions, ended: Promise<Outcome>): Promise<void> {
  const [outcome] = await Promise.allSettled([ended]);
  const [handing] = await Promise.allSettled([workspace.handBack(options)]);
  const isWaiting = outcome.status === "fulfilled" && outcome.value.interruptions.length > 0;
  if (isWaiting && handing.status === "fulfilled" && options.sandboxName === undefined) {
    suspended.set(outcome.value.state, workspace);
    abandoned.register(outcome.value.state, workspace, workspace);
  } else {
    await workspace.close();
  }
  if (outcome.status === "rejected") throw outcome.reason;
  if (handing.status === "rejected") throw handing.reason;
}

/** Opens a sandbox, seeds it, runs the agent, hands back new and changed files, and closes the sandbox. With
 * `stream: true`, the stream ends after all that. */
export function run<A extends AnyAgent, Context = undefined>(
  agent: A,
  input: Input<Context, A>,
  options?: Plain<Context>,
): Promise<RunResult<Context, A>>;
export function run<A extends AnyAgent, Context = undefined>(
  agent: A,
  input: Input<Context, A>,
  options: Streaming<Context>,
): Promise<StreamedRunResult<Context, A>>;
export async function run(agent: AnyAgent, input: Input<unknown, AnyAgent>, given: Either = {}): Promise<unknown> {
  const { [WORKSPACE]: options = {}, runner, ...rest } = given;
  if (WORKSPACE in Object(rest.context)) {
    throw new CordonError("config", "a WorkspaceContext is the options of run(), and not their `context`");
  }
  // The SDK ignores what it does not know, and files would be lost with it.
  const stray = Object.keys(rest).find((name) => /File|Workspace|Seed|^sandbox./.test(name));
  if (stray) throw new CordonError("invalid", `the option '${stray}' is misspelt, or belongs in a WorkspaceContext`);
  if (rest.context === UNOPENED) delete rest.context;
  const workspace = await begin(agent, input, options);
  const start = (runner?.run.bind(runner) ?? runWithSdk) as (...given: unknown[]) => Promise<Outcome>;
  const started = Workspace.current.run(workspace, async () => start(agent, input, rest));
  const result = await started.catch(() => undefined);
  if (result instanceof StreamedRunResult) {
    const ended = result.completed.then(() => result);
    extendStreamed(result, finish(workspace, options, ended));
  } else {
    await finish(workspace, options, started);
  }
  return result;
}
