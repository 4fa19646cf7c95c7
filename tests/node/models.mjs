// Stand-in models for each framework. Each makes its calls, [tool, arguments], in turn, and keeps what they gave in
// `outputs`. It then answers with the last of those.

function script(calls) {
  const outputs = [];
  let turn = 0;
  return {
    outputs,
    next(output) {
      if (turn > 0) outputs.push(output);
      const [name, given] = calls[turn++] ?? [];
      const args = typeof given === "function" ? given(output) : given;
      return { name, args, id: `call-${turn}`, text: output };
    },
  };
}

const textOf = (content) => [content].flat().map((part) => part?.text ?? part?.type ?? part).join("");

export async function openaiModel(...calls) {
  const { ScriptedModel, assistantMessage, functionCall, modelResponder } = await import("@openai/agents/testing");
  const { outputs, next } = script(calls);
  const step = modelResponder(({ request }) => {
    model.enqueue(step);
    model.request = request;
    const { name, args, id, text } = next(textOf(request.input.at(-1).output));
    if (name === "apply_patch") return [{ type: "apply_patch_call", callId: id, status: "completed", operation: args }];
    return [name ? functionCall(name, args, { callId: id }) : assistantMessage(text)];
  });
  const model = Object.assign(new ScriptedModel([step]), { outputs });
  return model;
}

export async function aiModel(...calls) {
  const { MockLanguageModelV3 } = await import("ai/test");
  const { outputs, next } = script(calls);
  async function doGenerate({ prompt }) {
    const { name, args, id, text } = next(textOf(prompt.at(-1).content[0].output?.value));
    const call = { type: "tool-call", toolCallId: id, toolName: name, input: JSON.stringify(args) };
    const finishReason = { unified: name ? "tool-calls" : "stop" };
    const usage = { inputTokens: {}, outputTokens: {} };
    return { content: [name ? call : { type: "text", text }], finishReason, usage, warnings: [] };
  }
  return Object.assign(new MockLanguageModelV3({ doGenerate }), { outputs });
}

export async function langchainModel(...calls) {
  const { BaseChatModel } = await import("@langchain/core/language_models/chat_models");
  const { AIMessage } = await import("@langchain/core/messages");
  const { outputs, next } = script(calls);
  class StandIn extends BaseChatModel {
    outputs = outputs;
    _llmType() {
      return "stand-in";
    }
    bindTools() {
      return this;
    }
    async _generate(messages) {
      const { name, args, id, text } = next(textOf(messages.at(-1).content));
      const message = new AIMessage(name ? { content: "", tool_calls: [{ name, args, id }] } : text);
      return { generations: [{ text: "", message }] };
    }
  }
  return new StandIn({});
}
