#!/usr/bin/python3
"""The slower tests of cordon-sandbox: an agent in an image with packages, and each framework's own types."""
import os
import sys

sys.path.insert(0, os.path.dirname(os.path.realpath(__file__)) + "/../lib")
from builder import Registry
from indexes import pip_index
from node_package import MODULES, NODES, PROJECT, copy_document_agent, install, run_node
from python_image import python_image
from tap import CALLER, USER, contains, equal, host, main, need, test, write

install()
AGENT, SAMPLES = copy_document_agent()
IN_IMAGE = """import { Agent } from "@openai/agents";
import { run, sandboxRun } from "cordon-sandbox/openai-agents";
import { openaiModel } from "./models.mjs";
const model = await openaiModel(["sandbox_run", { code: "import alpha, sys; print(alpha.NAME, sys.executable)" }]);
const tools = [sandboxRun({ image: process.argv[2], packages: ["alpha"], memory: 512, bestEffort: "memory" })];
console.log((await run(new Agent({ name: "test", model, tools }), "go")).finalOutput);
"""
IN_IMAGE = write(PROJECT / "in-image.mjs", IN_IMAGE)


@test(users=[USER])
def an_agent_runs_in_an_image_with_packages():
    need("busybox", "docker-registry", "pip3")
    pip_index()
    image = Registry("registry").push(python_image())
    equal(run_node(NODES["system"], IN_IMAGE, image), "alpha /opt/bin/python3\n[exit code 0]\n")
    argv = AGENT / "agent.mjs", "--scripted", "--image", image, "--pip", "alpha", *SAMPLES
    contains(host(NODES["system"], *argv, input="Fill it.\n"), "saved out/filled/template.docx")


FRAMEWORKS = """import { Agent, run as runWithSdk } from "@openai/agents";
import { SandboxAgent } from "@openai/agents/sandbox";
import { generateText } from "ai";
import { createDeepAgent } from "deepagents";
import { sandboxTools } from "cordon-sandbox/ai";
import { CordonSandbox } from "cordon-sandbox/langchain";
import { CordonSandboxClient, run, sandboxExec, sandboxRun, WorkspaceContext } from "cordon-sandbox/openai-agents";
import { createSandbox } from "cordon-sandbox/web";
const secrets = [{ env: "KEY", value: "key", host: "a.test" }];
const agent = new Agent({ name: "a", tools: [sandboxRun({ packages: ["a"], memory: 512, secrets }), sandboxExec()] });
const inputFiles = [{ name: "a", data: new Uint8Array() }, new File([], "b")];
(await run(agent, "go", WorkspaceContext({ inputFiles, onFileOutput: (file) => file.buffer }))).finalOutput?.trim();
(await run(agent, "go", WorkspaceContext({ stream: true }))).toTextStream();
(await run(agent, "go", { ...WorkspaceContext({ sandboxName: "a" }), stream: true })).toTextStream();
await runWithSdk(new SandboxAgent({ name: "a" }), "go", { sandbox: { client: new CordonSandboxClient({ pids: 9 }) } });
await generateText({ model: "a", prompt: "go", tools: (await sandboxTools()).tools });
createDeepAgent({ backend: await CordonSandbox.open() });
(await createSandbox().execute("1")).stdout.trim();
"""


@test(users=[CALLER])
def each_frameworks_own_types_accept_it():
    argv = MODULES / ".bin/tsc", "--strict", "--noEmit", "--skipLibCheck", "--module", "nodenext"
    host(*argv, write(PROJECT / "frameworks.ts", FRAMEWORKS))


main()
