// Cordon for the OpenAI Agents SDK. See docs/frameworks.md.
export { CordonSandboxClient, type CordonSandboxClientOptions } from "./openai/client.js";
export { CordonSandboxSession, type CordonSessionState } from "./openai/session.js";
export type { SandboxRunOptions, Secret } from "./openai/options.js";
export { run, WorkspaceContext } from "./openai/run.js";
export { sandboxExec, sandboxListFiles, sandboxReadFile, sandboxRun, sandboxWriteFile } from "./openai/tools.js";
export type { SandboxTool } from "./openai/tools.js";
export type { FileOutput, InputFile, WorkspaceOptions } from "./openai/workspace.js";
