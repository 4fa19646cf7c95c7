// For tests/bench/node.bench. It prints the median milliseconds of Cordon and of its peer, which take turns.
import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { finished } from "node:stream/promises";
import { promisify } from "node:util";
import { PIPE, Sandbox } from "cordon-sandbox";

/** An action may give a function that tidies up after it, which is not timed. */
async function medians(actions, rounds, batch) {
  const times = actions.map(() => []);
  for (let round = 0; round < rounds; round++) {
    for (const [index, action] of actions.entries()) {
      for (let count = 0; count <= batch; count++) {
        const start = performance.now();
        const tidy = await action();
        if (count > 0) times[index].push(performance.now() - start);
        if (typeof tidy === "function") await tidy();
      }
    }
  }
  return times.map((taken) => taken.sort((a, b) => a - b)[taken.length >> 1]);
}

async function clients() {
  const { CordonSandboxClient } = await import("cordon-sandbox/openai-agents");
  return { CordonSandboxClient, ...(await import("@openai/agents/sandbox/local")) };
}

const benchmarks = {
  async session() {
    const { CordonSandboxClient, UnixLocalSandboxClient } = await clients();
    const manifest = { entries: { project: { type: "local_dir", src: "project" } } };
    const start = (client) => async () => {
      const session = await client.create({ manifest });
      return async () => {
        assert.equal((await session.exec({ cmd: "find project -type f | wc -l", login: false })).stdout, "10000\n");
        await session.close();
      };
    };
    return medians([start(new CordonSandboxClient()), start(new UnixLocalSandboxClient())], 2, 2);
  },

  async command(image, shell) {
    const { CordonSandboxClient, DockerSandboxClient } = await clients();
    const sessions = [await new CordonSandboxClient().create(), await new DockerSandboxClient({ image }).create()];
    const given = { cmd: "true", shell, login: false };
    const command = (session) => async () => assert.equal((await session.exec(given)).exitCode, 0);
    const times = await medians(sessions.map(command), 5, 10);
    await Promise.all(sessions.map((session) => session.close()));
    return times;
  },

  async call() {
    const box = await Sandbox.open();
    const ours = async () => assert((await box.run(["/bin/true"])).ok);
    return medians([ours, () => promisify(execFile)("/bin/true")], 20, 10);
  },

  async stream() {
    const box = await Sandbox.open();
    const words = ["-c", "256M", "/dev/zero"];
    const ours = async () => finished((await box.start(["head", ...words], { stdout: PIPE })).stdout.resume());
    return medians([ours, () => finished(spawn("head", words).stdout.resume())], 2, 2);
  },
};

console.log(JSON.stringify(await benchmarks[process.argv[2]](...process.argv.slice(3))));
