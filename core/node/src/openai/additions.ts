// Entries that come after a session has opened, as skills and memory bring them.
import { join, posix } from "node:path";
import { Manifest, Permissions, type Entry } from "@openai/agents/sandbox";
import { CordonError } from "../errors.js";
import { PIPE } from "../request.js";
import { Sandbox } from "../sandbox.js";
import type { Settings } from "../settings.js";
import { accessAs } from "./access.js";
import { inScratch, openFromManifest } from "./opening.js";

/** Only what a second sandbox needs to make entries: it must not take the first one's inputs, ports or buckets. */
function forHelper(settings: Settings): Settings {
  const left = { inputs: undefined, ports: undefined, packages: undefined, buckets: undefined };
  return { ...settings, ...left, reachable: false };
}

export interface Addition {
  /** The session's, for its grants. */
  manifest: Manifest;
  entries: Record<string, Entry>;
  user: string | undefined;
}

async function pour(source: Sandbox, paths: string[], target: Sandbox, user: string | undefined): Promise<void> {
  const packing = await source.start(["tar", "-cf", "-", ...paths.map((path) => `./${path}`)], { stdout: PIPE });
  try {
    const unpacked = await target.run(["tar", "-xopf", "-"], { stdin: packing.stdout, user });
    packing.stdout.resume();
    const failed = unpacked.ok ? await packing.wait() : unpacked;
    if (!failed.ok) throw new CordonError("io", `add ${paths.join(", ")}: ${failed.stderr.trim()}`);
  } finally {
    await packing.close();
  }
}

/** The library makes entries only as a sandbox opens. So a second one makes them, and they are copied across. */
export async function addEntries(sandbox: Sandbox, settings: Settings, addition: Addition): Promise<void> {
  const { manifest, entries, user } = addition;
  const others: [string, Entry][] = [];
  for (const [path, entry] of Object.entries(entries)) {
    if (entry.group && sandbox.hasAccounts) {
      throw new CordonError("unsupported", `the entry '${path}' has a group, so it belongs in the first manifest`);
    }
    if (entry.type.endsWith("mount")) {
      throw new CordonError("unsupported", `the entry '${path}' is a mount, so it belongs in the first manifest`);
    }
    if (entry.type !== "file") {
      others.push([path, { ...entry, group: undefined }]);
      continue;
    }
    const mode = entry.permissions === undefined ? 0o755 : new Permissions(entry.permissions).toMode() & 0o777;
    await accessAs(sandbox, user).write(posix.join(sandbox.workspace, path), entry.content, { mode });
  }
  if (others.length === 0) return;
  const delta = new Manifest({ entries: Object.fromEntries(others), extraPathGrants: manifest.extraPathGrants });
  const helper = await openFromManifest(forHelper(settings), { manifest: delta, environment: {} });
  const paths = others.map(([path]) => path);
  await pour(helper, paths, sandbox, user).finally(() => helper.close());
}

/** Saves a snapshot that lacks these paths. The library leaves out only the ephemeral entries that it made itself. */
export function saveWithout(sandbox: Sandbox, settings: Settings, paths: string[], file: string): Promise<void> {
  if (paths.length === 0) return sandbox.saveSnapshot(file);
  return inScratch(async (directory) => {
    const whole = join(directory, "whole.tar");
    await sandbox.saveSnapshot(whole);
    const helper = await Sandbox.open({ ...forHelper(settings), snapshot: whole });
    try {
      for (const path of paths) {
        await helper.remove(`./${path}`, { recursive: true }).catch((failure: unknown) => {
          if ((failure as CordonError).code !== "not_found") throw failure;
        });
      }
      await helper.saveSnapshot(file);
    } finally {
      await helper.close();
    }
  });
}
