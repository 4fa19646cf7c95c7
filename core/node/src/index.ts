// Runs untrusted code under one policy, on whichever isolation the machine has. See docs/typescript.md.
/// <reference lib="esnext.disposable" preserve="true" />
/// <reference types="node" preserve="true" />
import { callNow } from "./native.js";

export const version: string = callNow<string>("version");

export { createSandbox, sandboxTool, type SandboxSource } from "./create.js";
export { CordonError, type ErrorCode } from "./errors.js";
export type { Backend, BackendSettings, CodeTool, ExecuteOptions, Executor } from "./executor.js";
export type { Baseline, Entry, FileType, Match, SearchOptions } from "./files.js";
export { mandatorySandbox, type MandatorySandbox, type MandatorySettings } from "./mandatory.js";
export { Policy } from "./policy.js";
export type { Decision, Destination, PolicyEvent, PolicySettings, Route, Validator } from "./policy.js";
export { Pool, Program, type PoolJob, type PoolOptions } from "./pool.js";
export { Process } from "./process.js";
export { PIPE, type CodeOptions, type Input, type Output, type RunOptions, type StartOptions } from "./request.js";
export type { CellValue, Change, Denial, Outcome, Result } from "./result.js";
export { attach, backends, run, runCode, Sandbox } from "./sandbox.js";
export type { BackendReport, Context, LogEvent, OneOffOptions, Runtime, Validation } from "./sandbox.js";
export type { Answer, Duration, Limits, NetworkRules, Question, Settings, Size, ToolRules } from "./settings.js";
export * from "./state.js";
export { Tools, type ToolCallOptions, type ToolDefinition, type ToolResult, type ToolsSettings } from "./tools.js";
