#!/usr/bin/python3
"""cordon-sandbox, as npm installs it: the suites of this folder, the manual's examples, and the types.

It is one file, so that the package is installed once. tests/system/npm.t also builds it from source.
"""
import json
import os
import re
import subprocess
import sys

sys.path.insert(0, os.path.dirname(os.path.realpath(__file__)) + "/../lib")
from manual import PAGES, blocks
from node_package import MODULES, NODES, PACKAGE, PROJECT, install, run_node
from tap import CALLER, ROOT, SOURCE, USER, contains, equal, host, main, need, test, write

install()
SUITES = sorted(path.name.removesuffix(".test.mjs") for path in PROJECT.glob("*.test.mjs"))
EXAMPLES = {}
for page in sorted(PAGES):
    for number, block in enumerate(blocks(page, "js"), 1):
        if re.search(r'from "cordon-sandbox(?!/web)', block):
            # The reader's own model, for which the tests have a script.
            kind = re.search(r"CordonSandboxClient|/openai-agents|/ai|/langchain|$", block)[0].strip("/")
            block = block.replace('"./model.js"', f'"./example-models.mjs?{kind}"')
            EXAMPLES[f"{page} {number}"] = write(PROJECT / f"example-{len(EXAMPLES)}.mjs", block)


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
    """A comment after console.log() is what that line prints."""
    with open(EXAMPLES[name]) as file:
        text = file.read()
    shown = re.findall(r"console\.log\(.*\); +// (.*)", text)
    assert shown
    node = NODES["current" if "await using" in text else "system"]
    need(node)
    equal([line for line in run_node(node, EXAMPLES[name]).splitlines() if line], shown)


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
