// A sandbox's files. A path means what it would to a command that starts in the workspace, and ~ is its home.
import { bytesOf, isLarge, pieces, type Content } from "./content.js";
import { refuseUnknown } from "./errors.js";
import { Closable, closeWhenCollected, Handle } from "./handle.js";
import { decodeName, encodeName, type RawName } from "./names.js";
import { call, callNow, type Resource } from "./native.js";
import type { Change } from "./result.js";

const TYPES = ["file", "directory", "link", "special"] as const;
export type FileType = (typeof TYPES)[number];

export interface Entry {
  path: string;
  type: FileType;
  size: number;
  mode: number;
  modifiedMs: number;
  /** A link's text. */
  target?: string;
}

export interface Match {
  path: string;
  line: number;
  text: string;
}

export interface SearchOptions {
  path?: string;
  glob?: string;
  ignoreCase?: boolean;
  literal?: boolean;
  /** Leaves out what git ignores. */
  skipIgnored?: boolean;
  limit?: number;
}

/** The workspace as it was at one moment. */
export interface Baseline {
  /** Each file and link that was added, modified or deleted since. */
  changes(): Promise<(Change & { type: FileType })[]>;
}

// SandboxFileFlag, in <cordon/files.h>.
const ANYWHERE = 8;
const FLAGS = { noFollow: 1, recursive: 2, exclusive: 4, ignoreCase: 16, literal: 32, skipIgnored: 128 };
type Flag = keyof typeof FLAGS;

function flags(options: Partial<Record<Flag, boolean>>, known: string[]): number {
  refuseUnknown(options, known, "this call");
  const wanted = (Object.keys(FLAGS) as Flag[]).filter((name) => options[name]);
  return wanted.reduce((bits, name) => bits | FLAGS[name], ANYWHERE);
}

/** The library takes 0 for no limit, so the caller also cuts the answer. */
function atLeastOne(limit: number | undefined): number {
  return limit === 0 ? 1 : (limit ?? 0);
}

function typeOf(number: number): FileType {
  return TYPES[number - 1] ?? "special";
}

type RawEntry = [RawName, number, number, number, number, RawName | null];

function readEntry([path, type, size, mode, modifiedMs, target]: RawEntry): Entry {
  const entry: Entry = { path: decodeName(path), type: typeOf(type), size, mode, modifiedMs };
  if (target !== null) entry.target = decodeName(target);
  return entry;
}

export abstract class Files extends Closable {
  /** @internal */
  readonly handle: Handle;

  /** @internal */
  protected constructor(handle: Handle) {
    super();
    this.handle = handle;
  }

  /** Up to `limit` bytes from `offset`. Sandboxed code chooses a file's size, so give a limit for its files. */
  async readFile(path: string, options: { offset?: number; limit?: number } = {}): Promise<Buffer> {
    refuseUnknown(options, ["offset", "limit"], "readFile");
    const { offset = 0, limit } = options;
    const bytes = await this.handle.call<Buffer>("readFile", encodeName(path), offset, atLeastOne(limit), ANYWHERE);
    return bytes.subarray(0, limit);
  }

  async readText(path: string): Promise<string> {
    return (await this.readFile(path)).toString();
  }

  /** Makes or replaces a file, and the directories above it. With no `mode`, it keeps its own or gets 0o644. */
  async writeFile(path: string, content: Content, options: { mode?: number; exclusive?: boolean } = {}): Promise<void> {
    const rest = [options.mode ?? 0, flags(options, ["mode", "exclusive"])];
    if (!isLarge(content)) return this.handle.call("writeFile", encodeName(path), bytesOf(content), ...rest);
    const bytes = bytesOf(content);
    await this.handle.use(async (sandbox) => {
      const copy = callNow<Resource>("content", bytes.length);
      try {
        for (const piece of pieces(bytes)) await call("addContent", copy, piece);
        await call("writeLargeFile", sandbox, encodeName(path), copy, ...rest);
      } finally {
        await call("release", copy);
      }
    });
  }

  async makeDirectory(path: string, options: { exclusive?: boolean } = {}): Promise<void> {
    await this.handle.call("makeDirectory", encodeName(path), flags(options, ["exclusive"]));
  }

  async stat(path: string, options: { followLinks?: boolean } = {}): Promise<Entry> {
    const bits = flags({ ...options, noFollow: options.followLinks === false }, ["followLinks", "noFollow"]);
    return readEntry(await this.handle.call<RawEntry>("stat", encodeName(path), bits));
  }

  /** By name, `depth` levels down: 1 by default, and 0 for the whole tree. */
  async listFiles(path = ".", options: { depth?: number; limit?: number } = {}): Promise<Entry[]> {
    refuseUnknown(options, ["depth", "limit"], "listFiles");
    const { depth = 1, limit } = options;
    const found = await this.handle.call<RawEntry[]>("listFiles", encodeName(path), depth, atLeastOne(limit), ANYWHERE);
    return found.slice(0, limit).map(readEntry);
  }

  /** Lines that match a POSIX extended regular expression. */
  async searchFiles(pattern: string, options: SearchOptions = {}): Promise<Match[]> {
    const { path = ".", glob, limit } = options;
    const bits = flags(options, ["path", "glob", "limit", "ignoreCase", "literal", "skipIgnored"]);
    const given = [encodeName(path), pattern, glob, atLeastOne(limit), bits];
    const found = await this.handle.call<[RawName, number, string][]>("searchFiles", ...given);
    return found.slice(0, limit).map(([name, line, text]) => ({ path: decodeName(name), line, text }));
  }

  async move(source: string, target: string, options: { exclusive?: boolean } = {}): Promise<void> {
    await this.handle.call("move", encodeName(source), encodeName(target), flags(options, ["exclusive"]));
  }

  async remove(path: string, options: { recursive?: boolean } = {}): Promise<void> {
    await this.handle.call("remove", encodeName(path), flags(options, ["recursive"]));
  }

  /** A file or a tree. `path` is the copy's own name, by default the source's. */
  async copyIn(hostPath: string, path?: string): Promise<void> {
    await this.handle.call("copyIn", encodeName(hostPath), path && encodeName(path), ANYWHERE);
  }

  async copyOut(path: string, hostPath: string): Promise<void> {
    await this.handle.call("copyOut", encodeName(path), encodeName(hostPath), ANYWHERE);
  }

  /** Writes the workspace to an archive, from which the setting `snapshot` starts another sandbox. */
  async saveSnapshot(hostPath: string, description?: string): Promise<void> {
    await this.handle.call("saveSnapshot", encodeName(hostPath), description);
  }

  /** For changes over any span of time. For those of one command, give it `trackChanges`. */
  async baseline(): Promise<Baseline> {
    const taken = new Handle("baseline", await this.handle.call<Resource>("baseline"));
    const changes: Baseline["changes"] = async () => {
      type Raw = [RawName, Change["change"], number, number];
      const found = await taken.use((baseline) => this.handle.call<Raw[]>("changes", baseline));
      return found.map(([path, change, size, type]) => ({ path: decodeName(path), change, size, type: typeOf(type) }));
    };
    closeWhenCollected(changes, taken);
    return { changes };
  }
}
