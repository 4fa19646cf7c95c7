// From one of the SDK's manifests to an open sandbox. The library reads the manifest; this only writes it down.
import { once } from "node:events";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { createServer, type AddressInfo } from "node:net";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { Permissions, type Entry, type Manifest, type SandboxArchiveLimits } from "@openai/agents/sandbox";
import { Sandbox } from "../sandbox.js";
import type { Settings } from "../settings.js";

/** How much content goes into the manifest's own text, which the library limits. The rest goes beside it. */
const INLINE_BYTES = 2 << 20;

export async function inScratch<T>(work: (directory: string) => Promise<T>): Promise<T> {
  const directory = await mkdtemp(join(tmpdir(), "cordon-"));
  try {
    return await work(directory);
  } finally {
    await rm(directory, { recursive: true, force: true });
  }
}

class EntryWriter {
  #inline = 0;
  #files = 0;

  /** With `isRestored`, a snapshot has the lasting entries, and their sources may be gone. */
  constructor(
    readonly directory: string,
    readonly isRestored: boolean,
  ) {}

  async writeAll(entries: Record<string, Entry>, isEphemeral: boolean): Promise<object> {
    const written: [string, object][] = [];
    for (const [path, entry] of Object.entries(entries)) {
      const permissions = entry.permissions === undefined ? undefined : new Permissions(entry.permissions).normalized();
      written.push([path, { ...(await this.#write(entry, isEphemeral || Boolean(entry.ephemeral))), permissions }]);
    }
    return Object.fromEntries(written);
  }

  async #write(entry: Entry, isEphemeral: boolean): Promise<object> {
    if (entry.type === "dir") return { ...entry, children: await this.writeAll(entry.children ?? {}, isEphemeral) };
    if (this.isRestored && !isEphemeral && !entry.type.endsWith("mount")) {
      const { group } = entry;
      return entry.type.endsWith("file") ? { type: "file", content: "", group } : { type: "dir", group };
    }
    if (entry.type === "local_file" || entry.type === "local_dir") return { ...entry, src: resolve(entry.src) };
    if (entry.type !== "file") return entry;
    const { content, ...rest } = entry;
    const bytes = Buffer.from(content);
    if (this.#inline + bytes.length <= INLINE_BYTES) {
      this.#inline += bytes.length;
      return { ...rest, content: { type: "base64", data: bytes.toString("base64") } };
    }
    const src = join(this.directory, String(++this.#files));
    await writeFile(src, bytes);
    return { ...rest, type: "local_file", src };
  }
}

/** Its path, or its bytes. */
export type Archive = string | Uint8Array;

export interface Contents {
  manifest: Manifest;
  environment: Record<string, string>;
  snapshot?: Archive | undefined;
}

export function openFromManifest(settings: Settings, { manifest, environment, snapshot }: Contents): Promise<Sandbox> {
  return inScratch(async (directory) => {
    const { version, root, users, groups, extraPathGrants } = manifest;
    const entries = await new EntryWriter(directory, snapshot !== undefined).writeAll(manifest.entries, false);
    const file = join(directory, "manifest.json");
    const variables = { value: environment };
    await writeFile(
      file,
      JSON.stringify({ version, root, entries, environment: variables, users, groups, extraPathGrants }),
    );
    const archive = snapshot instanceof Uint8Array ? join(directory, "snapshot") : snapshot;
    if (snapshot instanceof Uint8Array) await writeFile(join(directory, "snapshot"), snapshot);
    // As with the SDK's own clients, local entries come from the working directory.
    const all = { manifestSources: process.cwd(), ...settings, manifest: file, snapshot: archive };
    return Sandbox.open(all).catch((failure: unknown) => {
      // The caller knows nothing of these files.
      if (failure instanceof Error) failure.message = failure.message.replaceAll(`${directory}/`, "");
      throw failure;
    });
  });
}

/** The SDK's null is the library's 0, for no limit. */
export function withArchiveLimits(settings: Settings, limits: SandboxArchiveLimits | null | undefined): Settings {
  const { maxInputBytes, maxExtractedBytes, maxMembers } = limits ?? {};
  const given = Object.entries({ maxInput: maxInputBytes, maxExtracted: maxExtractedBytes, maxMembers });
  const set = given.filter(([, value]) => value !== undefined).map(([name, value]) => [name, value ?? 0] as const);
  return set.length === 0 ? settings : { ...settings, archives: { ...settings.archives, ...Object.fromEntries(set) } };
}

/** A port of the host's loopback for each one inside. They are held together, so that they differ. */
export async function freePorts(inside: readonly number[]): Promise<{ port: number; hostPort: number }[]> {
  const held = inside.map((port) => ({ port, server: createServer().listen(0, "127.0.0.1") }));
  await Promise.all(held.map(({ server }) => once(server, "listening")));
  const pairs = held.map(({ port, server }) => ({ port, hostPort: (server.address() as AddressInfo).port }));
  await Promise.all(held.map(({ server }) => once(server.close(), "close")));
  return pairs;
}
