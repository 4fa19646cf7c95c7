// Stands in for a model, so the example runs with no key. It calls the same tools and acts on their real output, but
// understands only lines of the form "Field name: value", in .txt files and in requests.
import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { Usage } from "@openai/agents";
import { assistantMessage, functionCall } from "@openai/agents/testing";

const textOf = (item) => [item.output ?? item.content ?? []].flat().map((part) => part.text ?? part).join("");
const call = (name, given) => functionCall(name, given, { callId: randomUUID() });
const factLines = (text) => text.match(/(?<=^\uFEFF?)[\w ]+: *.+$/gm) ?? [];

function fillingScript(lines) {
  const pairs = lines.map((line) => line.split(/: *(.*)/, 2));
  const values = Object.fromEntries(pairs.map(([name, value]) => [name.toLowerCase().replaceAll(" ", "_"), value]));
  return `import glob, os, subprocess
open("values.json", "w").write(${JSON.stringify(JSON.stringify(values))})
os.makedirs("filled", exist_ok=True)
for name in sorted(glob.glob("*.docx")):
    subprocess.run(["python3", "docx_fields.py", "fill", name, "values.json", f"filled/{name}"], check=True)
    print(f"filled/{name}")`;
}

function answer(input) {
  const said = factLines(input.filter((item) => item.role === "user").map(textOf).join("\n"));
  const last = input.at(-1);
  if (textOf(last).startsWith("Summarize")) return assistantMessage(said.join("\n"));
  if (last.role === "user") return call("sandbox_exec", { command: "awk 1 *.txt" });
  if (last.name === "sandbox_exec") {
    return call("sandbox_run", { code: fillingScript([...factLines(textOf(last)), ...said]) });
  }
  const [written, status] = textOf(last).split("\n[exit code ");
  if (status !== "0]") return assistantMessage(`That failed. ${written}`);
  return assistantMessage(`I wrote ${written.split("\n").join(" and ")}, from the notes and what you have told me.`);
}

export const scriptedModel = {
  getResponse: async ({ input }) => ({ usage: new Usage(), output: [answer(input)] }),

  async *getStreamedResponse({ input, signal }) {
    const item = answer(input);
    for (const delta of textOf(item).match(/\s*\S+/g) ?? []) {
      await sleep(30, undefined, { signal });
      yield { type: "output_text_delta", delta };
    }
    const usage = { inputTokens: 0, outputTokens: 0, totalTokens: 0 };
    yield { type: "response_done", response: { id: randomUUID(), usage, output: [item] } };
  },
};
