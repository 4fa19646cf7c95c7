#!/usr/bin/python3
"""cordon-sandbox, as npm installs it: this folder's suites, the manual's examples, the document agent and the types.

It is one file, so that the package is installed once. tests/system/npm.t also builds it from source.
"""
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

sys.path.insert(0, os.path.dirname(os.path.realpath(__file__)) + "/../lib")
from node_package import MODULES, NODES, PACKAGE, PROJECT, copy_document_agent, install, run_node
from node_package import check_example, needs_current_node, write_examples
from tap import CALLER, ROOT, SOURCE, USER, contains, data, equal, host, main, need, test, wait_until, write

install()
SUITES = sorted(path.name.removesuffix(".test.mjs") for path in PROJECT.glob("*.test.mjs"))
EXAMPLES = write_examples(PROJECT)


def run_suite(node, suite):
    need(node)
    report = run_node(node, "--expose-gc", "--test-reporter=spec", PROJECT / f"{suite}.test.mjs")
    assert re.search(r"pass [1-9]", report), report


# Each suite runs twice, which covers both Nodes and both users.
@test(each=SUITES, users=[ROOT])
def on_the_systems_node(suite):
    run_suite(NODES["system"], suite)


@test(each=SUITES, users=[USER])
def on_a_current_node(suite):
    run_suite(NODES["current"], suite)


@test(each=EXAMPLES, users=[USER])
def the_manuals_example_prints_what_it_shows(name):
    node = NODES["current" if needs_current_node(EXAMPLES[name]) else "system"]
    need(node)
    check_example(node, EXAMPLES[name])


AGENT, SAMPLES = copy_document_agent()
SCRIPTED = AGENT / "agent.mjs", "--scripted", "--host"


def document(path):
    with zipfile.ZipFile(path) as archive:
        return archive.read("word/document.xml").decode()


def converse(requests, *arguments):
    return host(NODES["system"], *SCRIPTED, *arguments, input=requests)


@test(users=[USER])
def the_document_agent_keeps_a_session_and_compacts_it():
    files = *SAMPLES, shutil.copy(AGENT / "sample/template.docx", "second copy.docx")
    steps = converse("Fill them.\nHearing date: 21 May\n", *files, "--session", "case")
    contains(
        steps, "● sandbox_run", "I wrote filled/second copy.docx and filled/template.docx", "saved out/values.json"
    )
    assert "\x1b" not in steps, steps
    first = document("out/filled/template.docx")
    contains(first, '<w:b/></w:rPr><w:t xml:space="preserve">Marlow &amp; Finch Ltd<', "2041-B is set for 21 May.")
    contains(converse("Case number: 7\nClient: Ada\n", "--session", "case", "--compact-at", "10"), "compacted")
    contains(document("out/filled/second copy.docx"), ">Ada<", "7 is set for 21 May.")
    history = json.loads(Path("case.chat.json").read_text())["history"]
    equal(len([item for item in history if item.get("role") == "user"]), 2)
    failed = subprocess.run([NODES["system"], *SCRIPTED, "absent.docx"], capture_output=True, text=True)
    equal((failed.returncode, failed.stderr.count("\n"), "absent.docx" in failed.stderr), (1, 1, True))


@test(users=[USER])
def the_document_agents_terminal_shows_text_tools_and_files():
    need("tmux")
    argv = shlex.join(map(str, [NODES["system"], *SCRIPTED, *SAMPLES, write("odd\x1b[2J.txt", "")]))

    def tmux(*words):
        return host("tmux", "-S", "tmux.socket", "-f", os.devnull, "-u", *words)

    def screen():
        return tmux("capture-pane", "-p", "-S", "-")

    def screen_with(*parts):
        return wait_until(lambda: all(part in screen() for part in parts) and screen(), 60)

    tmux("new-session", "-d", "-x", "100", "-y", "24", "sh", "-c", f"{argv}; echo status $?; sleep 60")
    try:
        screen_with("notes.txt", "odd?[2J.txt", "Enter sends")
        tmux("send-keys", "Fill the template.", "Enter")
        seen = screen_with("● sandbox_exec", "I wrote filled/template.docx", "✓ saved out/values.json", "Enter sends")
        assert re.search(r"│ filled/ +│\n.*│   template.docx ", seen), seen
        tmux("send-keys", "Hearing date: 21 Mayx")
        screen_with("21 Mayx")
        tmux("send-keys", "BSpace")
        wait_until(lambda: "Mayx" not in screen())
        tmux("send-keys", "Enter")
        wait_until(lambda: screen().count("saved out/values.json") == 2)
        contains(document("out/filled/template.docx"), "21 May.")
        tmux("send-keys", "C-d")
        screen_with("status 0")
    finally:
        print(screen())
        tmux("kill-server")
    equal(data("ls")["sandboxes"], [])


TYPED = """import { PIPE, run, Sandbox } from "cordon-sandbox";
await using box = await Sandbox.open({ memory: "1G", network: { allow: ["example.com"] } });
const cat = await box.start(["cat"], { stdin: PIPE });
cat.stdin.end("text");
cat.stdout.read();
await run(["ls"], { timeuot: 2 });
(await run(["ls"])).exitCode.trim();
"""


@test(users=[CALLER])
def a_strict_project_sees_the_types():
    argv = MODULES / ".bin/tsc", "--strict", "--noEmit", "--module", "nodenext", "--target", "es2022", "--lib", "es2022"
    told = subprocess.run([*argv, write(PROJECT / "use.ts", TYPED)], capture_output=True, text=True).stdout
    equal(re.findall(r"([\w.]+)\((\d+),", told), [("use.ts", "5"), ("use.ts", "6"), ("use.ts", "7")])
    contains(told, "possibly 'null'", "timeuot")


@test(users=[CALLER])
def commonjs_can_require_it_and_its_version_is_the_librarys():
    script = write(PROJECT / "old.cjs", 'console.log(require("cordon-sandbox").version)')
    equal(run_node(NODES["system"], script).strip(), json.loads((SOURCE / "package.json").read_text())["version"])


@test(users=[CALLER])
def an_install_that_cannot_build_says_what_it_needs():
    host("cp", "-a", PROJECT / "node_modules", ".")
    host("rm", "-r", f"node_modules/{PACKAGE.name}/core/node/native")
    os.environ["PATH"] = os.path.dirname(write("bin/autoreconf", "#!/bin/sh\nexit 1\n", 0o755)) + ":/usr/bin:/bin"
    for script, advice in ("install.mjs", "libcjson-dev"), ("dist/index.js", "npm rebuild cordon-sandbox"):
        argv = NODES["system"], f"node_modules/{PACKAGE.name}/core/node/{script}"
        done = subprocess.run(argv, capture_output=True, text=True)
        equal(done.returncode, 1)
        contains(done.stderr, advice)


main()
