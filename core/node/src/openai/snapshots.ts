// Where a session's snapshots are kept: in a directory, or in a store of the caller's. Each is one of Cordon's own.
import { randomUUID } from "node:crypto";
import { mkdir, readFile } from "node:fs/promises";
import { homedir } from "node:os";
import { join, resolve } from "node:path";
import type { RemoteSnapshotSpec, Snapshot, SnapshotSpec } from "@openai/agents/sandbox";
import { CordonError } from "../errors.js";
import { inScratch, type Archive } from "./opening.js";

export type Save = (file: string) => Promise<void>;

const ENDING = ".tar.zst";

function defaultDirectory(): string {
  return join(process.env.XDG_STATE_HOME || join(homedir(), ".local/state"), "cordon/sessions");
}

export function snapshotBytes(save: Save, ending: string): Promise<Uint8Array> {
  return inScratch(async (directory) => {
    const file = join(directory, `workspace${ending}`);
    await save(file);
    return readFile(file);
  });
}

/** It replaces `earlier`, the one that this session saved last. */
export async function storeSnapshot(
  spec: SnapshotSpec,
  earlier: Snapshot | null,
  save: Save,
): Promise<Snapshot | null> {
  if (spec.type === "noop") return null;
  if (spec.type === "remote") {
    const { store, id, metadata } = spec as RemoteSnapshotSpec;
    const data = await snapshotBytes(save, ENDING);
    return { ...(await store.save({ id: id ?? earlier?.id, data, metadata })), type: "remote" };
  }
  if (spec.type !== "local") throw new CordonError("config", `a snapshot is local, remote or noop, not '${spec.type}'`);
  const directory = typeof spec.baseDir === "string" ? resolve(spec.baseDir) : defaultDirectory();
  const id = earlier?.id ?? randomUUID();
  const path = join(directory, id + ENDING);
  await mkdir(directory, { recursive: true, mode: 0o700 });
  await save(path);
  return { id, type: "local", path };
}

export async function loadSnapshot(
  snapshot: Snapshot | null | undefined,
  spec: SnapshotSpec | undefined,
): Promise<Archive> {
  if (!snapshot) {
    throw new CordonError("not_found", "the session has ended, and kept no snapshot; give the client a `snapshot`");
  }
  if (snapshot.type === "remote") {
    if (spec?.type !== "remote") throw new CordonError("config", "give the client the `snapshot` that has the store");
    return (await (spec as RemoteSnapshotSpec).store.load({ id: snapshot.id })).data;
  }
  // Stored state may have been tampered with, and must not bring in any archive of the host's.
  const { id, path } = snapshot;
  if (!/^[0-9a-f-]{36}$/.test(id) || typeof path !== "string" || !path.endsWith(`/${id}${ENDING}`)) {
    throw new CordonError("invalid", "the session's snapshot is not one that this client saved");
  }
  return path;
}
