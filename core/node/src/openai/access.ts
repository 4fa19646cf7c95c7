// A session's files, with the rights of one user. Paths are absolute.
import { constants } from "node:os";
import { posix } from "node:path";
import type { SandboxDirectoryEntry } from "@openai/agents/sandbox";
import { CordonError } from "../errors.js";
import type { FileType } from "../files.js";
import type { Result } from "../result.js";
import type { Sandbox } from "../sandbox.js";

export type Kind = SandboxDirectoryEntry["type"];

export interface FileAccess {
  read(path: string, limit?: number): Promise<Uint8Array>;
  write(path: string, content: string | Uint8Array, options?: { exclusive?: boolean; mode?: number }): Promise<void>;
  move(source: string, target: string): Promise<void>;
  remove(path: string): Promise<void>;
  /** It follows links, and gives undefined if nothing is there. */
  kind(path: string): Promise<Kind | undefined>;
  list(path: string): Promise<{ name: string; type: Kind }[]>;
}

const KINDS: Record<FileType, Kind> = { file: "file", directory: "dir", link: "other", special: "other" };

function asOwner(sandbox: Sandbox): FileAccess {
  return {
    read: (path, limit) => sandbox.readFile(path, { limit }),
    write: (path, content, options) => sandbox.writeFile(path, content, options),
    move: (source, target) => sandbox.move(source, target),
    remove: (path) => sandbox.remove(path),
    async kind(path) {
      try {
        return KINDS[(await sandbox.stat(path)).type];
      } catch (failure) {
        const { code, errno } = failure as CordonError;
        if (code === "not_found" || errno === constants.errno.ENOTDIR) return undefined;
        throw failure;
      }
    },
    async list(path) {
      // The library would list a file as itself.
      if ((await sandbox.stat(path)).type !== "directory") {
        throw new CordonError("invalid", `list '${path}': Not a directory`, constants.errno.ENOTDIR);
      }
      const entries = await sandbox.listFiles(path);
      return entries.map((entry) => ({ name: posix.basename(entry.path), type: KINDS[entry.type] }));
    },
  };
}

const MISSING = 44;
const MUST_EXIST = `case $(LC_ALL=C ls -dL -- "$1" 2>&1 >/dev/null) in *"No such file"*) exit ${MISSING} ;; esac`;
const KIND_OF = 'kind() { if [ -d "$1" ]; then echo dir; elif [ -f "$1" ]; then echo file; else echo other; fi; }';
const LARGEST_READ = 1 << 30;

/** The library's calls on files have the rights of the sandbox's own user, so for an account, commands do the work. */
function asAccount(sandbox: Sandbox, user: string): FileAccess {
  async function run(script: string, given: string[], stdin?: string | Uint8Array): Promise<Result> {
    const result = await sandbox.run(["sh", "-c", script, "sh", ...given], { user, stdin, maxOutput: LARGEST_READ });
    if (result.exitCode === MISSING) throw new CordonError("not_found", `'${given[0]}': No such file or directory`);
    if (result.truncated) throw new CordonError("limit", `'${given[0]}' is too large to read`);
    if (!result.ok) throw new CordonError("denied", `'${given[0]}', as ${user}: ${result.stderr.trim()}`);
    return result;
  }

  return {
    async read(path, limit = LARGEST_READ + 1) {
      const script = `${MUST_EXIST}; [ ! -p "$1" ] && head -c "$2" -- "$1"`;
      return (await run(script, [path, String(limit)])).stdoutBytes;
    },
    async write(path, content, { exclusive = false, mode = 0 } = {}) {
      const steps = ['mkdir -p -- "$2"', exclusive && "set -C", 'cat >"$1"', mode && `chmod ${mode.toString(8)} "$1"`];
      await run(steps.filter(Boolean).join(" && "), [path, posix.dirname(path)], content);
    },
    async move(source, target) {
      await run('mkdir -p -- "$3" && [ ! -d "$2" ] && mv -f -- "$1" "$2"', [source, target, posix.dirname(target)]);
    },
    async remove(path) {
      await run('rm -- "$1"', [path]);
    },
    async kind(path) {
      const { stdout } = await run(`${KIND_OF}; [ ! -e "$1" ] || kind "$1"`, [path]);
      return (stdout.trim() || undefined) as Kind | undefined;
    },
    async list(path) {
      const each = 'if [ -L "./$n" ]; then echo other; elif [ -e "./$n" ]; then kind "./$n"; else continue; fi';
      const loop = `for n in * .[!.]* ..?*; do ${each}; printf '%s\\0' "$n"; done`;
      const { stdout } = await run(`${MUST_EXIST}; ${KIND_OF}; cd "$1" && ls >/dev/null && ${loop}`, [path]);
      const found = [...stdout.matchAll(/(\w+)\n([^\0]+)\0/g)];
      return found.map(([, type, name = ""]) => ({ name, type: type as Kind }));
    },
  };
}

export function accessAs(sandbox: Sandbox, user: string | undefined): FileAccess {
  return user && sandbox.hasAccounts ? asAccount(sandbox, user) : asOwner(sandbox);
}
