// Stands in for a model, so the example runs with no key. It calls the same tools and acts on their real output, but
// understands only lines of the form "Field name: value", in the notes and in follow-ups.
import { ScriptedModel, assistantMessage, functionCall, modelResponder } from "@openai/agents/testing";

function factsIn(text) {
  const lines = [...text.matchAll(/^\uFEFF?([\w ]+): *(.+)$/gm)];
  return Object.fromEntries(lines.map(([, name, value]) => [name.toLowerCase().replaceAll(" ", "_"), value]));
}

// Each `yield` is one answer of the model, and gives back the text that it then receives.
function* clerk() {
  let calls = 0;
  const call = (name, args) => functionCall(name, args, { callId: `call-${++calls}` });
  const [, template, notes] = (yield).match(/"(.*)" from "(.*)"/);
  const [, skill] = (yield call("load_skill", { name: "fill-docx" })).match(/files are in (\S+),/);
  const script = ["python3", `${skill}/docx_fields.py`];
  const values = JSON.stringify(factsIn(yield call("read_file", { path: notes })));
  yield call("write_file", { path: "values.json", content: values });
  for (;;) {
    const outcome = yield call("exec_command", { cmd: [...script, "fill", template, "values.json", "filled.docx"] });
    const request = yield assistantMessage(outcome.endsWith("[exit code 0]") ? "I wrote filled.docx." : outcome);
    const earlier = JSON.parse(yield call("read_file", { path: "values.json" }));
    yield call("write_file", { path: "values.json", content: JSON.stringify({ ...earlier, ...factsIn(request) }) });
  }
}

function lastText({ input }) {
  const parts = [input.at(-1).output ?? input.at(-1).content].flat();
  return parts.map((part) => part.text ?? part).join("");
}

export function scriptedModel() {
  const script = clerk();
  script.next();
  const step = modelResponder(({ request }) => {
    model.enqueue(step);
    return [script.next(lastText(request)).value];
  });
  const model = new ScriptedModel([step]);
  return model;
}
