// What outlives a sandbox, and the list of those that run. Lists are as `cordon ls` and `cordon ps` give them.
import { listIn } from "./json.js";
import { encodeName } from "./names.js";
import { call } from "./native.js";
import { settingsArgument, type Settings } from "./settings.js";

export interface RunningSandbox {
  id: string;
  name?: string;
  command?: string;
  workspace?: string;
  backend: string;
  ports: unknown[];
  started: string;
  pid: number;
  state: "running" | "paused" | "suspended";
}

/** A named sandbox or a lasting home. One that cannot be read has only `name` and `fault`. */
export interface Stored {
  name: string;
  created?: string;
  used?: string;
  inUse?: boolean;
  description?: string;
  workspace?: string;
  path?: string;
  fault?: string;
}

export interface HeldSet {
  id: string;
  directory?: string;
  created?: string;
  state?: "held" | "running" | "interrupted";
  count?: number;
  fault?: string;
}

export interface Applied {
  id: string;
  applied: string[];
  held: { path: string; reason: string; conflict: boolean }[];
}

export async function listRunning(): Promise<RunningSandbox[]> {
  return listIn(await call<string>("listRunning"), "sandboxes");
}

export async function listNamed(): Promise<Stored[]> {
  return listIn(await call<string>("listNamed"), "sandboxes");
}

export function removeNamed(name: string): Promise<void> {
  return call("removeNamed", name);
}

export async function listHomes(): Promise<Stored[]> {
  return listIn(await call<string>("listHomes"), "homes");
}

export function removeHome(name: string): Promise<void> {
  return call("removeHome", name);
}

/** The sets of changes that a review or a guard held back, newest first. */
export async function listHeld(): Promise<HeldSet[]> {
  return listIn(await call<string>("listHeld"), "held");
}

/** A unified diff. With no id, of the newest set for the working directory. */
export async function diff(
  heldId?: string,
  paths: readonly string[] = [],
  { stat = false, ...settings }: Settings & { stat?: boolean } = {},
): Promise<Buffer> {
  const given = [settingsArgument(settings), heldId, paths.map(encodeName), Number(stat)];
  return Buffer.concat(await call<Buffer[]>("diffHeld", ...given));
}

export async function apply(heldId?: string, paths: readonly string[] = [], settings: Settings = {}): Promise<Applied> {
  const given = [settingsArgument(settings), heldId, paths.map(encodeName)];
  return JSON.parse(await call<string>("applyHeld", ...given)) as Applied;
}

export async function discard(heldId?: string, paths: readonly string[] = []): Promise<void> {
  await call("discardHeld", heldId, paths.map(encodeName));
}
