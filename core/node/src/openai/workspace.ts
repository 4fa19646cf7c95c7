// The sandbox of one run of a plain Agent: seeding it, and handing its files back.
import { AsyncLocalStorage } from "node:async_hooks";
import { posix } from "node:path";
import { isContent, type Content } from "../content.js";
import { CordonError } from "../errors.js";
import type { Baseline } from "../files.js";
import { Sandbox } from "../sandbox.js";
import type { Settings } from "../settings.js";
import { Tools } from "../tools.js";

/** A File, or a name with its content. The name may have directories in it. */
export type InputFile =
  | { name: string; data: string | Uint8Array | ArrayBuffer | Blob }
  | { name: string; arrayBuffer(): Promise<ArrayBuffer> };

export interface FileOutput {
  /** Relative to the workspace. The sandbox's code chose it. */
  file_name: string;
  buffer: Buffer;
}

export interface WorkspaceOptions {
  inputFiles?: readonly InputFile[];
  /** Gets each new or changed file when the run ends, also if it fails. */
  onFileOutput?: (file: FileOutput) => unknown;
  /** Then gets the path of every file. */
  onWorkspaceSnapshot?: (paths: string[]) => unknown;
  /** Keeps the files for later runs under this name. */
  sandboxName?: string;
  /** Leaves out `inputFiles`, as in a later turn. */
  skipInputSeed?: boolean;
  /** The sandbox's settings, if the agent has no sandboxRun() to give them. */
  sandbox?: Settings;
}

function inputPaths(files: readonly InputFile[]): string[] {
  const seen = new Set<string>();
  for (const { name } of files) {
    const path = posix.normalize(name);
    if (posix.isAbsolute(path) || path === "." || path.split("/")[0] === "..") {
      throw new CordonError("invalid", `the input '${name}' needs a name within the workspace`);
    }
    if (seen.has(path)) throw new CordonError("invalid", `two inputs are named '${path}'`);
    seen.add(path);
  }
  return [...seen];
}

async function contentOf(file: InputFile): Promise<Content> {
  const data = "data" in file ? file.data : file;
  if (isContent(data)) return data;
  if ("arrayBuffer" in Object(data)) return data.arrayBuffer();
  throw new CordonError("invalid", `the input '${file.name}' needs \`data\`: a string, bytes or a Blob`);
}

export class Workspace {
  /** That of the run whose code is running. */
  static readonly current: AsyncLocalStorage<Workspace> = new AsyncLocalStorage();
  #baseline: Baseline | undefined;

  private constructor(
    readonly settings: Settings,
    readonly sandbox: Sandbox,
    readonly tools: Tools,
  ) {}

  static async open(settings: Settings, name: string | undefined): Promise<Workspace> {
    const sandbox = await Sandbox.open({ name, ...settings });
    try {
      return new Workspace(settings, sandbox, await Tools.open({ sandbox }));
    } catch (failure) {
      await sandbox.close();
      throw failure;
    }
  }

  async seed(files: readonly InputFile[]): Promise<void> {
    const paths = inputPaths(files);
    // "./" keeps a name such as "~" from meaning the home.
    for (const [index, file] of files.entries()) {
      await this.sandbox.writeFile(`./${paths[index]}`, await contentOf(file));
    }
  }

  /** What changes from now on is output. */
  async watch({ onFileOutput }: WorkspaceOptions): Promise<void> {
    this.#baseline = onFileOutput && (await this.sandbox.baseline());
  }

  /** One file's failure does not cost the others, so it is thrown last. */
  async handBack({ onFileOutput, onWorkspaceSnapshot }: WorkspaceOptions): Promise<void> {
    const failures: unknown[] = [];
    for (const { path, change, type } of (await this.#baseline?.changes()) ?? []) {
      if (change === "deleted" || type !== "file") continue;
      try {
        await onFileOutput?.({ file_name: path, buffer: await this.sandbox.readFile(`./${path}`) });
      } catch (failure) {
        failures.push(failure);
      }
    }
    if (onWorkspaceSnapshot) {
      const entries = await this.sandbox.listFiles(".", { depth: 0 });
      await onWorkspaceSnapshot(entries.filter(({ type }) => type !== "directory").map(({ path }) => path));
    }
    if (failures.length > 0) throw failures[0];
  }

  close(): Promise<void> {
    return this.sandbox.close();
  }
}
