// The tools that a model gets.
import { CordonError, refuseUnknown } from "./errors.js";
import { abortable, Closable, Handle, openListener } from "./handle.js";
import { call, callNow, type Resource } from "./native.js";
import { argumentsText, type Policy, type ToolArguments } from "./policy.js";
import type { Sandbox } from "./sandbox.js";
import { openWithSettings, type Settings } from "./settings.js";

export interface JsonSchema {
  type: "object";
  properties: Record<string, Record<string, unknown>>;
  required?: string[];
  additionalProperties?: boolean;
}

/** As MCP lists a tool. */
export interface ToolDefinition {
  name: string;
  title: string;
  description: string;
  inputSchema: JsonSchema;
  outputSchema: JsonSchema;
  annotations: Record<string, unknown>;
}

export interface ToolResult {
  /** It fits the tool's `outputSchema`. */
  data: Record<string, unknown>;
  /** The same, for a model to read. */
  text: string;
  images: { data: string; type: string }[];
  /** As a shell's. */
  status: number;
}

export interface ToolsSettings extends Settings {
  /** An open sandbox, whose config the tools then have. Otherwise they open their own at the first call. */
  sandbox?: Sandbox;
  /** One more policy for each call to pass, such as one with validators. */
  policy?: Policy;
}

export interface ToolCallOptions {
  signal?: AbortSignal | undefined;
  /** Hears the end of a running command's newest output. */
  progress?: (text: string) => void;
  /** `exec_command` waits for its command, and leaves no session. */
  toTheEnd?: boolean;
}

const NAME = "tool table";

async function attachTo(sandbox: Sandbox, policy: Resource | undefined): Promise<Handle> {
  // The library wants the tools closed first, and the sandbox may be closed while they are being attached.
  const { resource, end } = sandbox.handle.hold(() => void attached.then((tools) => tools.close()).catch(() => {}));
  const attached = call<Resource>("attachTools", resource, policy).then((made) => new Handle(NAME, made));
  try {
    return (await attached).afterClose(end);
  } catch (failure) {
    end();
    throw failure;
  }
}

function openWith({ sandbox, ...settings }: ToolsSettings, policy: Resource | undefined): Promise<Handle> {
  if (!sandbox) {
    return openWithSettings(settings, async (given) => new Handle(NAME, await call("openTools", given, policy)));
  }
  if (Object.values(settings).some((value) => value !== undefined)) {
    throw new CordonError("invalid", "tools for an open sandbox take its config; give a sandbox or settings, not both");
  }
  return attachTo(sandbox, policy);
}

export class Tools extends Closable {
  readonly #handle: Handle;

  private constructor(handle: Handle) {
    super();
    this.#handle = handle;
  }

  static async open({ policy, ...settings }: ToolsSettings = {}): Promise<Tools> {
    const borrowed = policy?.handle.hold();
    try {
      const handle = await openWith(settings, borrowed?.resource);
      return new Tools(handle.afterClose(() => borrowed?.end()));
    } catch (failure) {
      borrowed?.end();
      throw failure;
    }
  }

  close(): Promise<void> {
    return this.#handle.close();
  }

  /** Those that the policy allows. */
  async definitions(): Promise<ToolDefinition[]> {
    return (JSON.parse(await this.#handle.call<string>("listTools")) as { tools: ToolDefinition[] }).tools;
  }

  /** For the model's prompt: the workspace, the policy in force, the skills and the memory. */
  instructions(): Promise<string> {
    return this.#handle.call<string>("instructions");
  }

  /** A failed command is a result. The message of an error is written for the model. */
  async call(name: string, given: ToolArguments = {}, options: ToolCallOptions = {}): Promise<ToolResult> {
    refuseUnknown(options, ["signal", "progress", "toTheEnd"], "a tool's call");
    const { signal, progress, toTheEnd = false } = options;
    signal?.throwIfAborted();
    const text = argumentsText(given);
    const listener = progress && openListener(([line]: [string]) => void progress(line));
    const heard = listener?.hold();
    const watch = callNow<Resource>("toolCall", heard?.resource, Number(toTheEnd));
    const stop = (): void => callNow("interrupt", watch);
    type Raw = [string, string, [string, string][], number];
    const work = (tools: Resource): Promise<Raw> => call<Raw>("callTool", tools, name, text, watch);
    try {
      const [json, reply, images, status] = await abortable(signal, stop, () => this.#handle.use(work, stop));
      const data = JSON.parse(json) as ToolResult["data"];
      return { data, text: reply, images: images.map(([bytes, type]) => ({ data: bytes, type })), status };
    } finally {
      callNow("release", watch);
      heard?.end();
      await listener?.close();
    }
  }
}
