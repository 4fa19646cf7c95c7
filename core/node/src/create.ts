// createSandbox() and sandboxTool(), over Cordon's backends or an object of the caller's.
import { makeExecutor, MODEL_OUTPUT_BYTES, overBackend, toolOver } from "./executor.js";
import type { BackendSettings, CodeTool, Executor } from "./executor.js";
import { Lazy } from "./lazy.js";
import { Sandbox } from "./sandbox.js";
import type { Settings } from "./settings.js";

export type SandboxSource = Settings | BackendSettings | Executor | Sandbox;

function hasOwnBackend(settings: Settings | BackendSettings): settings is BackendSettings {
  return typeof settings.backend === "object" && !Array.isArray(settings.backend);
}

function overSandbox(get: () => Promise<Sandbox>, release: () => Promise<void> | void): Executor {
  return makeExecutor(async (code, { language, ...options } = {}) => {
    return (await get()).runCode(code, language, options);
  }, release);
}

/** A sandbox that opens at its first `execute`, and keeps its files until `dispose`. By default it has no network, and
 * runs JavaScript for up to 30 seconds. */
export function createSandbox(settings: Settings | BackendSettings = {}): Executor {
  if (hasOwnBackend(settings)) return overBackend(settings);
  const sandbox = new Lazy(() => Sandbox.open(settings));
  return overSandbox(
    () => sandbox.get(),
    () => sandbox.close(),
  );
}

/** An executor whose output goes to a model. Disposing of it leaves open a sandbox that the caller made. */
export function executorForModel(source: SandboxSource): Executor {
  const leaveOpen = (): void => {};
  if (source instanceof Sandbox) return overSandbox(() => Promise.resolve(source), leaveOpen);
  if ("execute" in source) return makeExecutor((code, options) => source.execute(code, options), leaveOpen);
  if ("limits" in source) return createSandbox(source);
  return createSandbox({ maxOutput: MODEL_OUTPUT_BYTES, ...source });
}

/** A tool that runs a model's code, in the sandbox that is given or in one made from settings. */
export function sandboxTool(source: SandboxSource = {}): CodeTool {
  return toolOver(executorForModel(source));
}
