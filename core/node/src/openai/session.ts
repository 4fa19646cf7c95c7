// One sandbox, as the SDK's SandboxAgent and its capabilities use it.
import { posix } from "node:path";
import { isDeepStrictEqual } from "node:util";
import type { Editor, ToolOutputImage } from "@openai/agents";
import * as sdk from "@openai/agents/sandbox";
import * as internal from "@openai/agents-core/sandbox/internal";
import { CordonError } from "../errors.js";
import { Closable } from "../handle.js";
import type { Sandbox } from "../sandbox.js";
import type { Settings } from "../settings.js";
import { accessAs, type FileAccess } from "./access.js";
import { addEntries, saveWithout } from "./additions.js";
import { makeEditor } from "./editor.js";
import { freePorts, openFromManifest, withArchiveLimits, type Archive } from "./opening.js";
import { RunningCommand } from "./running.js";
import { snapshotBytes, storeSnapshot } from "./snapshots.js";

const EXEC_YIELD_MS = 10_000;
const WRITE_YIELD_MS = 250;
const MOST_COMMANDS = 64;
const TERMINAL = { rows: 24, columns: 80 };

export interface SessionOptions {
  /** Ports inside that resolveExposedPort() may be asked for. */
  exposedPorts?: readonly number[];
  /** The default is bash, or sh where there is none. */
  defaultShell?: string;
  snapshot?: sdk.SnapshotSpec;
  archiveLimits?: sdk.SandboxArchiveLimits | null;
  settings: Settings;
}

export interface CordonSessionState extends sdk.SandboxSessionState {
  environment: Record<string, string>;
}

/** A sandbox, and what it was opened with. */
interface Opened {
  sandbox: Sandbox;
  environment: Record<string, string>;
  ephemeral: Set<string>;
  ports: { port: number; hostPort: number }[];
}

async function open(state: CordonSessionState, options: SessionOptions, snapshot?: Archive): Promise<Opened> {
  const { manifest } = state;
  const environment = { ...state.environment };
  const ports = await freePorts([...new Set(options.exposedPorts?.map(sdk.normalizeExposedPort))]);
  const settings = { ...withArchiveLimits(options.settings, options.archiveLimits) };
  if (ports.length > 0) settings.ports = [...ports, settings.ports ?? []].flat();
  const sandbox = await openFromManifest(settings, { manifest, environment, snapshot });
  state.exposedPorts = {};
  return { sandbox, environment, ephemeral: manifest.ephemeralEntryPaths(), ports };
}

export class CordonSandboxSession extends Closable implements sdk.SandboxSession<CordonSessionState> {
  readonly state: CordonSessionState;
  readonly #options: SessionOptions;
  readonly #commands = new Map<number, RunningCommand>();
  #opened: Opened;
  #lastId = 0;
  #shell: Promise<string> | undefined;
  #saved: sdk.Snapshot | null = null;

  private constructor(state: CordonSessionState, options: SessionOptions, opened: Opened) {
    super();
    this.state = state;
    this.#options = { ...options };
    this.#opened = opened;
  }

  /** @internal */
  static async open(
    state: CordonSessionState,
    options: SessionOptions,
    snapshot?: Archive,
  ): Promise<CordonSandboxSession> {
    return new CordonSandboxSession(state, options, await open(state, options, snapshot));
  }

  /** For what the SDK has no call for. hydrateWorkspace() replaces it. */
  get sandbox(): Sandbox {
    return this.#opened.sandbox;
  }

  async running(): Promise<boolean> {
    return !this.sandbox.handle.isClosed;
  }

  close(): Promise<void> {
    return this.sandbox.close();
  }

  supportsPty(): boolean {
    return this.sandbox.abilities.includes("terminal");
  }

  #locate(path: string | undefined, forWrite = false): sdk.ResolvedSandboxPath {
    const { root, extraPathGrants } = this.state.manifest;
    return new sdk.WorkspacePathPolicy({ root, extraPathGrants }).resolve(path, { forWrite });
  }

  /** Where the library takes that path to be: on some backends, the workspace is not at the manifest's root. */
  #path(path: string | undefined, forWrite = false): string {
    const { path: absolute, workspaceRelativePath: relative } = this.#locate(path, forWrite);
    return relative === undefined ? absolute : posix.join(this.sandbox.workspace, relative);
  }

  #files(runAs: string | undefined): FileAccess {
    return accessAs(this.sandbox, runAs);
  }

  /** A login shell resets PATH, which would lose the packages, so only a shell that was asked for by name is one. */
  async #shellWords({ shell, login = true }: sdk.ExecCommandArgs): Promise<string[]> {
    const named = shell?.trim() || this.#options.defaultShell;
    if (named) return [named, login ? "-lc" : "-c"];
    this.#shell ??= this.sandbox.run(["sh", "-c", "command -v bash"]).then((found) => found.stdout.trim() || "sh");
    return [await this.#shell, "-c"];
  }

  async exec(given: sdk.ExecCommandArgs): Promise<sdk.SandboxExecResult> {
    for (const [id, command] of this.#commands) {
      if (this.#commands.size >= MOST_COMMANDS && command.hasEnded) this.#commands.delete(id);
    }
    if (this.#commands.size >= MOST_COMMANDS) {
      throw new CordonError("limit", `${MOST_COMMANDS} commands still run; end one with write_stdin first`);
    }
    const { environment } = this.#opened;
    const added = Object.entries(this.state.environment).filter(([name, text]) => environment[name] !== text);
    const command = await RunningCommand.start(this.sandbox, [...(await this.#shellWords(given)), given.cmd], {
      env: Object.fromEntries(added),
      workdir: this.#path(given.workdir),
      user: given.runAs || undefined,
      tty: given.tty ? TERMINAL : undefined,
    });
    const result = await command.collect(given.yieldTimeMs ?? EXEC_YIELD_MS, given.maxOutputTokens);
    if (result.exitCode !== undefined) return result;
    this.#commands.set(++this.#lastId, command);
    return { ...result, sessionId: this.#lastId };
  }

  async execCommand(given: sdk.ExecCommandArgs): Promise<string> {
    return internal.formatExecResponse(await this.exec(given));
  }

  async writeStdin({ sessionId, chars = "", yieldTimeMs, maxOutputTokens }: sdk.WriteStdinArgs): Promise<string> {
    const command = this.#commands.get(sessionId);
    if (!command) {
      const output = `write_stdin failed: session not found: ${sessionId}`;
      return internal.formatExecResponse({ output, wallTimeSeconds: 0, exitCode: 1 });
    }
    command.type(chars);
    const result = await command.collect(yieldTimeMs ?? WRITE_YIELD_MS, maxOutputTokens);
    if (result.exitCode === undefined) return internal.formatExecResponse({ ...result, sessionId });
    this.#commands.delete(sessionId);
    return internal.formatExecResponse(result);
  }

  createEditor(runAs?: string): Editor {
    return makeEditor(
      () => this.#files(runAs),
      (path) => this.#path(path, true),
    );
  }

  async readFile({ path, runAs, maxBytes }: sdk.ReadFileArgs): Promise<Uint8Array> {
    try {
      return await this.#files(runAs).read(this.#path(path), maxBytes);
    } catch (failure) {
      // The SDK's capabilities tell a missing file by this class.
      const { code, message } = failure as CordonError;
      throw code === "not_found" ? new sdk.SandboxWorkspaceReadNotFoundError(message, { path }) : failure;
    }
  }

  async viewImage({ path, runAs }: sdk.ViewImageArgs): Promise<ToolOutputImage> {
    const bytes = await this.readFile({ path, runAs, maxBytes: internal.MAX_VIEW_IMAGE_BYTES + 1 });
    return internal.imageOutputFromBytes(path, bytes);
  }

  async listDir({ path, runAs }: sdk.ListDirectoryArgs): Promise<sdk.SandboxDirectoryEntry[]> {
    const located = this.#locate(path);
    const entries = await this.#files(runAs).list(this.#path(path));
    const parent = located.workspaceRelativePath ?? located.path;
    return entries.map((entry) => ({ ...entry, path: posix.join(parent, entry.name) }));
  }

  async pathExists(path: string, runAs?: string): Promise<boolean> {
    return (await this.#files(runAs).kind(this.#path(path))) !== undefined;
  }

  async directoryExists(path: string, runAs?: string): Promise<boolean> {
    return (await this.#files(runAs).kind(this.#path(path))) === "dir";
  }

  async materializeEntry({ path, entry, runAs }: sdk.MaterializeEntryArgs): Promise<void> {
    const relative = this.#locate(path).workspaceRelativePath;
    if (relative === undefined) throw new CordonError("denied", `the entry '${path}' must lie in the workspace`);
    const addition = { manifest: this.state.manifest, entries: { [relative]: entry }, user: runAs };
    await addEntries(this.sandbox, this.#options.settings, addition);
    this.state.manifest = internal.mergeManifestEntryDelta(this.state.manifest, relative, entry);
  }

  async applyManifest(delta: sdk.Manifest, runAs?: string): Promise<void> {
    const { manifest } = this.state;
    const merged = internal.mergeManifestDelta(manifest, delta);
    for (const part of ["users", "groups", "extraPathGrants"] as const) {
      if (!isDeepStrictEqual(merged[part], manifest[part])) {
        throw new CordonError("unsupported", `an open session cannot change its manifest's ${part}`);
      }
    }
    await addEntries(this.sandbox, this.#options.settings, { manifest, entries: delta.entries, user: runAs });
    this.state.environment = { ...this.state.environment, ...(await delta.resolveEnvironment()) };
    this.state.manifest = internal.mergeManifestDelta(this.state.manifest, delta);
  }

  async resolveExposedPort(port: number): Promise<sdk.ExposedPortEndpoint> {
    const published = this.#opened.ports.find((each) => each.port === port);
    if (!published) throw new CordonError("config", `the port ${port} is not in the client's exposedPorts`);
    return sdk.recordExposedPortEndpoint(this.state, { host: "127.0.0.1", port: published.hostPort, tls: false }, port);
  }

  setArchiveLimits(limits?: sdk.SandboxArchiveLimits | null): void {
    sdk.validateSandboxArchiveLimits(limits);
    this.#options.archiveLimits = limits;
  }

  #save(file: string): Promise<void> {
    const later = [...this.state.manifest.ephemeralEntryPaths()].filter((path) => !this.#opened.ephemeral.has(path));
    return saveWithout(this.sandbox, this.#options.settings, later, file);
  }

  /** A tar, without the ephemeral entries. */
  persistWorkspace(): Promise<Uint8Array> {
    return snapshotBytes((file) => this.#save(file), ".tar");
  }

  /** Replaces the sandbox with one that starts from the archive. If that is refused, nothing changes. */
  async hydrateWorkspace(data: sdk.WorkspaceArchiveData, options: sdk.WorkspaceArchiveOptions = {}): Promise<void> {
    const earlier = this.sandbox;
    if (earlier.handle.isClosed) throw new CordonError("invalid", "the sandbox is closed");
    const { archiveLimits = this.#options.archiveLimits } = options;
    const bytes = typeof data === "string" ? Buffer.from(data) : new Uint8Array(data);
    this.#opened = await open(this.state, { ...this.#options, archiveLimits }, bytes);
    this.#commands.clear();
    await earlier.close();
  }

  /** @internal */
  get snapshotSpec(): sdk.SnapshotSpec | undefined {
    return this.#options.snapshot;
  }

  /** @internal */
  async keepSnapshot(): Promise<void> {
    this.#saved = await storeSnapshot(this.snapshotSpec ?? { type: "local" }, this.#saved, (file) => this.#save(file));
    this.state.snapshot = this.#saved;
  }
}
