// A backend for browsers. It imports nothing of Node's. See docs/web.md.
/// <reference lib="esnext.disposable" preserve="true" />
import { MODEL_OUTPUT_BYTES, overBackend, toolOver } from "./executor.js";
import type { BackendSettings, CodeTool, Executor } from "./executor.js";
import { webBackend, type WebOptions } from "./web/backend.js";

export { CordonError, type ErrorCode } from "./errors.js";
export type { Backend, CodeTool, ExecuteOptions, Executor } from "./executor.js";
export type { Result } from "./result.js";
export { webBackend, type WebOptions };

export type WebSettings = Partial<BackendSettings> & WebOptions;

/** By default it runs JavaScript for up to 30 seconds. */
export function createSandbox({ pyodide, backend = webBackend({ pyodide }), ...rest }: WebSettings = {}): Executor {
  return overBackend({ backend, ...rest });
}

export function sandboxTool(settings: WebSettings = {}): CodeTool {
  return toolOver(createSandbox({ maxOutput: MODEL_OUTPUT_BYTES, ...settings }));
}
