// Cordon's tools for Vercel's `ai`. See docs/frameworks.md.
import { jsonSchema, type Tool } from "ai";
import { Tools, type ToolDefinition, type ToolResult, type ToolsSettings } from "./tools.js";

export interface SandboxTools extends AsyncDisposable {
  /** Those that the policy allows, by name. */
  tools: Record<string, Tool<object, ToolResult>>;
  /** For the system prompt. */
  instructions: string;
  close(): Promise<void>;
}

function toolOf(table: Tools, { name, description, inputSchema }: ToolDefinition): Tool<object, ToolResult> {
  return {
    description,
    inputSchema: jsonSchema<object>(inputSchema),
    execute: (given, { abortSignal }) => table.call(name, given, { signal: abortSignal }),
    // The program gets the whole result, and the model its text and pictures.
    toModelOutput({ output }: { output: ToolResult | string }) {
      if (typeof output === "string") return { type: "text", value: output };
      if (output.images.length === 0) return { type: "text", value: output.text };
      const images = output.images.map(({ data, type }) => ({ type: "image-data" as const, data, mediaType: type }));
      return { type: "content", value: [{ type: "text", text: output.text }, ...images] };
    },
  };
}

/** It takes the settings of Tools.open(), so also an open `sandbox`. */
export async function sandboxTools(settings: ToolsSettings = {}): Promise<SandboxTools> {
  const table = await Tools.open(settings);
  const definitions = await table.definitions();
  return {
    tools: Object.fromEntries(definitions.map((each) => [each.name, toolOf(table, each)])),
    instructions: await table.instructions(),
    close: () => table.close(),
    [Symbol.asyncDispose]: () => table.close(),
  };
}
