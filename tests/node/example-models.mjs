// The "./model.js" of the manual's examples. package.t puts the kind of example in the query.
import { aiModel, langchainModel, openaiModel } from "./models.mjs";

const models = {
  "openai-agents": () => openaiModel(["sandbox_run", { code: "open('total.txt', 'w').write('42')" }]),
  CordonSandboxClient: () => openaiModel(["exec_command", { cmd: "echo $(($(cat task.txt))) >answer.txt" }]),
  ai: () => aiModel(["execute_code", { code: "console.log(6 * 7)" }]),
  langchain: () => langchainModel(["execute", { command: "echo $((6 * 7)) >answer.txt" }]),
};

export const model = await models[new URL(import.meta.url).search.slice(1)]();
