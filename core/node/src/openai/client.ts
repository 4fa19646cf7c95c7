// A client for the SDK's SandboxAgent, in place of its local and Docker ones.
import * as sdk from "@openai/agents/sandbox";
import * as internal from "@openai/agents-core/sandbox/internal";
import { CordonError } from "../errors.js";
import type { Settings } from "../settings.js";
import { CordonSandboxSession, type CordonSessionState, type SessionOptions } from "./session.js";
import { loadSnapshot } from "./snapshots.js";

/** Of what serializeSessionState() gives. */
const FORMAT = 1;

type Simple<T> = { [Name in keyof T]: T[Name] };
/** It also takes any setting of Sandbox.open(), but those that fill or keep the workspace. */
export type CordonSandboxClientOptions = Simple<
  Omit<SessionOptions, "settings"> & Omit<Settings, "manifest" | "snapshot" | "name" | "workspace">
>;
type Options = CordonSandboxClientOptions;

function sessionOptions(...layers: (Options | undefined)[]): SessionOptions {
  const given = layers.flatMap((layer) => Object.entries(layer ?? {})).filter(([, value]) => value !== undefined);
  const { exposedPorts, defaultShell, snapshot, archiveLimits, ...settings } = Object.fromEntries(given) as Options;
  for (const name of ["manifest", "name", "workspace"]) {
    if (name in settings) throw new CordonError("config", `a session's files come from its manifest; drop '${name}'`);
  }
  sdk.validateSandboxArchiveLimits(archiveLimits);
  return { exposedPorts, defaultShell, snapshot, archiveLimits, settings };
}

/** The SDK hands a client only a session's state. */
const sessions = new WeakMap<object, CordonSandboxSession>();

async function openSession(...given: Parameters<typeof CordonSandboxSession.open>): Promise<CordonSandboxSession> {
  const session = await CordonSandboxSession.open(...given);
  sessions.set(session.state, session);
  return session;
}

async function liveSession(state: CordonSessionState): Promise<CordonSandboxSession | undefined> {
  const session = sessions.get(state);
  return (await session?.running()) ? session : undefined;
}

export class CordonSandboxClient implements sdk.SandboxClient<Options, CordonSessionState> {
  readonly backendId: string = "cordon";
  readonly supportsDefaultOptions: boolean = true;
  readonly #options: Options;

  constructor(options: Options = {}) {
    this.#options = options;
  }

  async create(
    given?: sdk.SandboxClientCreateArgs<Options> | sdk.Manifest,
    manifestOptions?: Options,
  ): Promise<CordonSandboxSession> {
    const { manifest, options, snapshot, archiveLimits } = sdk.normalizeSandboxClientCreateArgs(given, manifestOptions);
    const state = { manifest, environment: await manifest.resolveEnvironment(), snapshot: null };
    // The SDK's runner passes this when nobody asked for a snapshot.
    const isDefault = snapshot?.type === "local" && snapshot.baseDir === undefined;
    const own = { snapshot: isDefault ? undefined : snapshot, archiveLimits };
    return openSession(state, sessionOptions(this.#options, options, own));
  }

  /** Unless a snapshot was asked for, a run that has finished leaves nothing on the disk. */
  canPersistOwnedSessionState(state: CordonSessionState): boolean {
    const spec = sessions.get(state)?.snapshotSpec;
    return spec !== undefined && spec.type !== "noop";
  }

  async serializeSessionState(
    state: CordonSessionState,
    options?: sdk.SandboxSessionSerializationOptions,
  ): Promise<Record<string, unknown>> {
    const session = await liveSession(state);
    // The SDK also does this after every run in a session that the caller holds, and gives options then.
    const isWanted = !options || options.preserveOwnedSession || session?.snapshotSpec;
    if (session && isWanted) await session.keepSnapshot();
    else if (session) state.snapshot = null;
    return {
      format: FORMAT,
      ...internal.serializeHostPathGrantRedactionMetadata(state),
      manifest: internal.serializeManifestRecord(state.manifest),
      environment: internal.sanitizeEnvironmentForPersistence(state),
      snapshot: state.snapshot ?? null,
    };
  }

  async deserializeSessionState(stored: Record<string, unknown>): Promise<CordonSessionState> {
    if (stored.format !== FORMAT) {
      throw new CordonError("unsupported", "this session was stored by another client, or by a later release");
    }
    const manifest = internal.deserializeManifest(stored.manifest as Record<string, unknown>);
    const kept = internal.isStringRecord(stored.environment) ? stored.environment : {};
    return {
      ...internal.deserializeHostPathGrantRedactionMetadata(stored),
      manifest,
      environment: await internal.rehydratePersistedEnvironmentForRuntime(manifest, kept),
      snapshot: stored.snapshot as sdk.Snapshot | null,
    };
  }

  /** A new sandbox with the session's files. Its policy is this client's, and never comes from stored state. */
  async resume(
    state: CordonSessionState,
    { clientOptions, archiveLimits }: sdk.SandboxClientResumeOptions<Options> = {},
  ): Promise<CordonSandboxSession> {
    internal.assertHostPathGrantsRebound(state);
    const live = await liveSession(state);
    const earlier = { snapshot: sessions.get(state)?.snapshotSpec };
    const options = sessionOptions(this.#options, earlier, clientOptions, { archiveLimits });
    const archive = await (live ? live.persistWorkspace() : loadSnapshot(state.snapshot, options.snapshot));
    return openSession({ ...state }, options, archive);
  }
}
