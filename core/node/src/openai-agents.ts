// Cordon for the OpenAI Agents SDK. See docs/frameworks.md.
export type { SandboxRunOptions, Secret } from "./openai/options.js";
export { run, WorkspaceContext } from "./openai/run.js";
export { sandboxExec, sandboxListFiles, sandboxReadFile, sandboxRun, sandboxWriteFile } from "./openai/tools.js";
export type { SandboxTool } from "./openai/tools.js";
export type { FileOutput, InputFile, WorkspaceOptions } from "./openai/workspace.js";
