// A sandbox backend for LangChain's `deepagents`. See docs/frameworks.md.
import { randomUUID } from "node:crypto";
import { constants } from "node:os";
import { BaseSandbox } from "deepagents";
import type { ExecuteResponse, FileDownloadResponse, FileOperationError, FileUploadResponse } from "deepagents";
import { CordonError } from "./errors.js";
import { Sandbox } from "./sandbox.js";
import type { Settings } from "./settings.js";
import { shellCommand } from "./shell.js";

const DEFAULT_TIMEOUT = 120;
/** deepagents keeps long results and old messages at the top of the file system, which is read-only here. */
const OWN_FILES = /^\/(large_tool_results|conversation_history)(\/|$)/;

function fileError(failure: unknown): FileOperationError {
  if (!(failure instanceof CordonError)) throw failure;
  if (failure.code === "not_found") return "file_not_found";
  if (failure.code === "denied") return "permission_denied";
  if (failure.errno === constants.errno.EISDIR) return "is_directory";
  if (failure.code === "invalid") return "invalid_path";
  // Such as a full disk, for which deepagents has no word.
  throw failure;
}

export class CordonSandbox extends BaseSandbox implements AsyncDisposable {
  readonly id: string = `cordon-${randomUUID()}`;
  /** For moving files in and out. */
  readonly sandbox: Sandbox;
  readonly #timeout: Settings["timeout"];

  /** With no `timeout` for a command, it has the sandbox's. */
  constructor(sandbox: Sandbox, { timeout }: Pick<Settings, "timeout"> = {}) {
    super();
    this.sandbox = sandbox;
    this.#timeout = timeout;
  }

  /** A command may run for two minutes, unless the settings give a timeout. */
  static async open(settings: Settings = {}): Promise<CordonSandbox> {
    const hasOwn = (settings.timeout ?? settings.limits?.timeout) !== undefined;
    return new CordonSandbox(await Sandbox.open(settings), { timeout: hasOwn ? undefined : DEFAULT_TIMEOUT });
  }

  close(): Promise<void> {
    return this.sandbox.close();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  /** Where a path of deepagents' is. To its tools, "/" means the agent's own files. */
  #place(path = "/"): string {
    if (OWN_FILES.test(path)) return `/tmp${path}`;
    return path === "/" ? this.sandbox.workspace : path;
  }

  async execute(command: string): Promise<ExecuteResponse> {
    const result = await this.sandbox.run(shellCommand(command, { mergeErrors: true }), { timeout: this.#timeout });
    const notes = result.denied.map(({ target, reason }) => `\n[denied: ${target}: ${reason}]`);
    if (result.outcome !== "exited") notes.push(`\n[${result.outcome}]`);
    const output = result.stdout + result.stderr + notes.join("");
    return { output, exitCode: result.exitCode, truncated: result.truncated };
  }

  async uploadFiles(files: [string, Uint8Array][]): Promise<FileUploadResponse[]> {
    const responses: FileUploadResponse[] = [];
    for (const [path, content] of files) {
      const error = await this.sandbox.writeFile(this.#place(path), content).then(() => null, fileError);
      responses.push({ path, error });
    }
    return responses;
  }

  async downloadFiles(paths: string[]): Promise<FileDownloadResponse[]> {
    const responses: FileDownloadResponse[] = [];
    for (const path of paths) {
      try {
        responses.push({ path, content: await this.sandbox.readFile(this.#place(path)), error: null });
      } catch (failure) {
        responses.push({ path, content: null, error: fileError(failure) });
      }
    }
    return responses;
  }

  // These are BaseSandbox's own, which run commands.

  override get supportsGrepIgnoreCase(): boolean {
    return true;
  }

  override ls(path: string): ReturnType<BaseSandbox["ls"]> {
    return super.ls(this.#place(path));
  }

  override read(path: string, offset?: number, limit?: number): ReturnType<BaseSandbox["read"]> {
    return super.read(this.#place(path), offset, limit);
  }

  override glob(pattern: string, path?: string): ReturnType<BaseSandbox["glob"]> {
    return super.glob(pattern, this.#place(path));
  }

  override grep(...[pattern, path, ...rest]: Parameters<BaseSandbox["grep"]>): ReturnType<BaseSandbox["grep"]> {
    return super.grep(pattern, this.#place(path), ...rest);
  }
}
