// The terminal, in Ink: the conversation, the sandbox's files, and a line to type in. Without one, plain lines.
import { createInterface } from "node:readline";
import { PassThrough } from "node:stream";
import { Box, render, Static, Text, useInput } from "ink";
import { createElement as h } from "react";

const MARKS = { request: "\n› ", text: "", tool: "● ", output: "  └ ", saved: "✓ saved ", note: "", error: "✗ " };
const COLORS = { tool: "cyan", output: "gray", saved: "green", note: "yellow", error: "red" };
const state = { lines: [], streaming: "", tree: [], typed: "", turn: undefined };
const ink = process.stdin.isTTY && process.stdout.isTTY ? render(null, { exitOnCtrlC: false }) : undefined;
const requests = ink ? new PassThrough() : process.stdin;
// Text from the model or the sandbox must not steer the terminal.
const harmless = (text) => text.replaceAll("\t", "  ").replace(/[^\P{Cc}\n]/gu, "?");

function addLine(kind, text) {
  const isBrief = kind === "tool" || kind === "output";
  const shown = MARKS[kind] + harmless(isBrief ? text.slice(0, 200).replace(/\s+/g, " ") : text);
  if (!ink) return console.log(shown);
  const style = { key: state.lines.length, color: COLORS[kind], wrap: isBrief ? "truncate" : "wrap" };
  draw({ lines: [...state.lines, h(Text, style, shown || " ")] });
}

function onKey(input, key) {
  const isEnd = key.ctrl && (input === "c" || input === "d");
  if (isEnd || key.escape) state.turn?.abort();
  if (isEnd) requests.end();
  else if (key.backspace || key.delete) draw({ typed: state.typed.replace(/.$/su, "") });
  else if (!key.ctrl) draw({ typed: state.typed + input });
  if (!/[\r\n]$/.test(state.typed) || !requests.writable) return;
  requests.write(`${state.typed.replace(/\s+/g, " ").trim()}\n`);
  draw({ typed: "" });
}

function Prompt() {
  useInput(onKey);
  const files = h(Box, { borderStyle: "round", paddingX: 1 }, h(Text, {}, harmless(state.tree.join("\n"))));
  const hint = h(Text, { dimColor: true }, state.turn ? "working… Esc stops" : "Enter sends · Ctrl-D ends");
  const typed = h(Text, {}, `› ${harmless(state.typed)}█`);
  return h(Box, { flexDirection: "column" }, h(Text, {}, harmless(state.streaming)), files, typed, hint);
}

function draw(changes) {
  Object.assign(state, changes);
  ink?.rerender([h(Static, { key: "log", items: state.lines }, (line) => line), h(Prompt, { key: "prompt" })]);
}

/** The model's text is redrawn as it comes, until its line is whole. */
export function show(kind, text) {
  if (kind !== "text" && state.streaming) show("text", "\n");
  const texts = kind === "text" ? (state.streaming + text).split("\n") : [text, ""];
  draw({ streaming: texts.pop() });
  for (const each of texts) addLine(kind, each);
}

export function showFiles(paths) {
  const directoriesOf = (path) => [...path.matchAll(/\//g)].map(({ index }) => path.slice(0, index + 1));
  const entries = new Set(paths.toSorted().flatMap((path) => [...directoriesOf(path), path]));
  const rows = [...entries].map((path) => path.replace(/[^/]+\/(?=.)/g, "  "));
  draw({ tree: rows.length > 12 ? [...rows.slice(0, 11), `… ${rows.length - 11} more`] : rows });
}

export async function converse(answer) {
  for await (const request of createInterface({ input: requests })) {
    if (!request.trim()) continue;
    state.turn = new AbortController();
    show("request", request);
    await answer(request, state.turn.signal).catch((error) => {
      show("error", error.message);
      if (!ink) process.exitCode = 1;
    });
    if (state.streaming) show("text", "\n");
    draw({ turn: undefined });
  }
  ink?.unmount();
}
