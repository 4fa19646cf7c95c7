// The view on a terminal, in Ink: the conversation, the sandbox's files, and a line to type in.
import { EventEmitter, on } from "node:events";
import { Box, render, Text, useInput, useStdout } from "ink";
import { createElement as h } from "react";
import { harmless } from "./plain.mjs";

const TREE_COLUMNS = 30;
const STYLES = {
  request: { mark: "› ", bold: true },
  text: { mark: "" },
  tool: { mark: "● ", color: "cyan", wrap: "truncate-end" },
  output: { mark: "  └ ", dimColor: true, wrap: "truncate-end" },
  saved: { mark: "✓ ", color: "green" },
  note: { mark: "", color: "yellow" },
  error: { mark: "✗ ", color: "red" },
};

function Entry({ kind, text }) {
  const { mark, ...style } = STYLES[kind];
  const marginTop = kind === "request" || kind === "text" ? 1 : 0;
  return h(Box, { flexShrink: 0, marginTop }, h(Text, style, mark + harmless(text).replaceAll("\t", "  ")));
}

/** A row for each file, under a row for each of its directories. */
function treeRows(paths, changed) {
  const rows = new Map();
  for (const parts of paths.toSorted().map((path) => path.split("/"))) {
    parts.forEach((part, depth) => {
      const path = parts.slice(0, depth + 1).join("/");
      const label = "  ".repeat(depth) + part.replace(/\p{Cc}/gu, "?") + (depth < parts.length - 1 ? "/" : "");
      rows.set(path, { label, color: changed.has(path) ? "green" : undefined });
    });
  }
  return [...rows.values()];
}

function Tree({ paths, changed, height }) {
  const rows = treeRows(paths, changed);
  if (rows.length > height) rows.splice(height - 1, Infinity, { label: `… ${rows.length - height + 1} more` });
  const lines = rows.map(({ label, color }) => h(Text, { color, wrap: "truncate-end" }, label));
  const frame = { flexDirection: "column", width: TREE_COLUMNS, flexShrink: 0, borderStyle: "round", paddingX: 1 };
  return h(Box, frame, h(Text, { bold: true }, "Files"), ...lines);
}

function Screen({ state, onKey }) {
  useInput(onKey);
  const { rows, columns } = useStdout().stdout;
  const height = Math.max(rows - 3, 5);
  const shown = state.entries.slice(0, state.entries.length - state.scrolled).slice(-height);
  const frame = { flexDirection: "column", flexGrow: 1, borderStyle: "round", paddingX: 1 };
  const log = { flexDirection: "column", justifyContent: "flex-end", height: height - 2, overflow: "hidden" };
  const hint = state.running ? "working… Esc stops" : "Enter sends · ↑↓ scroll · Ctrl-D ends";
  return h(
    Box,
    { flexDirection: "column", width: columns },
    h(
      Box,
      { height },
      h(Box, { ...frame, flexBasis: 0 }, h(Box, log, ...shown.map((entry) => h(Entry, entry)))),
      h(Tree, { ...state, height: height - 3 }),
    ),
    h(Text, { wrap: "truncate-start" }, " › ", state.typed, h(Text, { inverse: true }, " ")),
    h(Text, { dimColor: true, wrap: "truncate-end" }, ` ${state.title} · ${hint}`),
  );
}

export function terminalView(session) {
  const title = session ? `session ${session}` : "document agent";
  const state = { title, entries: [], paths: [], changed: new Set(), typed: "", scrolled: 0, running: undefined };
  const events = new EventEmitter();
  const submitted = on(events, "request", { close: ["end"] });
  const screen = () => h(Screen, { state, onKey });
  const ink = render(screen(), { exitOnCtrlC: false });
  const draw = () => ink.rerender(screen());
  process.stdout.on("resize", draw);
  let hasEnded = false;

  function add(kind, text) {
    const last = state.entries.at(-1);
    if (kind === "text" && last?.kind === "text") last.text += text;
    else state.entries.push({ kind, text });
    draw();
  }

  function submit() {
    if (state.typed.trim()) events.emit("request", state.typed.trim());
    state.typed = "";
  }

  function onKey(input, key) {
    if (key.ctrl && (input === "c" || input === "d")) {
      hasEnded = true;
      state.running?.abort();
      events.emit("end");
    } else if (key.escape) state.running?.abort();
    else if (key.upArrow) state.scrolled = Math.min(state.scrolled + 1, Math.max(state.entries.length - 1, 0));
    else if (key.downArrow) state.scrolled = Math.max(state.scrolled - 1, 0);
    else if (key.backspace || key.delete) state.typed = [...state.typed].slice(0, -1).join("");
    else if (!key.ctrl) {
      // Fast typing, or a paste, comes as one piece with its line ends in it.
      state.typed += input.replace(/\p{Cc}/gu, " ");
      if (key.return || /[\r\n]$/.test(input)) submit();
    }
    draw();
  }

  async function* requests() {
    for await (const [request] of submitted) {
      if (hasEnded) break;
      Object.assign(state, { running: new AbortController(), changed: new Set(), scrolled: 0 });
      add("request", request);
      yield { request, signal: state.running.signal };
      if (state.running.signal.aborted) add("note", "stopped");
      state.running = undefined;
      draw();
    }
    ink.unmount();
  }

  const oneLine = (text) => text.slice(0, 500).replace(/\s+/g, " ");
  return {
    requests: requests(),
    text: (delta) => add("text", delta),
    tool: (name, given) => add("tool", `${name} ${oneLine(given)}`),
    output: (text) => add("output", oneLine(text)),
    note: (text) => add("note", text),
    error: (text) => add("error", text),
    saved(name, path) {
      state.changed.add(name);
      add("saved", `saved ${path}`);
    },
    tree(paths) {
      state.paths = paths;
      draw();
    },
  };
}
