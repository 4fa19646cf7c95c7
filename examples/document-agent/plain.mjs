// The view without a terminal: a request on each line of input, and plain lines of output.
import { createInterface } from "node:readline";

/** Text from the model or the sandbox must not steer the terminal. */
export const harmless = (text) => text.replace(/[^\P{Cc}\n\t]/gu, "?");

export function plainView() {
  let isMidLine = false;
  function write(text) {
    process.stdout.write(harmless(text));
    isMidLine = !text.endsWith("\n");
  }
  const line = (text) => write(`${isMidLine ? "\n" : ""}${text}\n`);

  async function* requests() {
    for await (const request of createInterface({ input: process.stdin })) {
      if (request.trim()) yield { request };
      if (isMidLine) write("\n");
    }
  }

  return {
    requests: requests(),
    text: write,
    tool: (name, given) => line(`* ${name} ${given.slice(0, 100)}`),
    output() {},
    tree() {},
    saved: (name, path) => line(`saved ${path}`),
    note: line,
    error(message) {
      console.error(`document-agent: ${harmless(message)}`);
      process.exitCode = 1;
    },
  };
}
