#!/usr/bin/python3
"""npm builds cordon-sandbox from source: from `npm pack`, and from the git URL of the last commit."""
import os
import shutil
import sys
from pathlib import Path

sys.path.insert(0, os.path.dirname(os.path.realpath(__file__)) + "/../lib")
from node_package import MODULES, check_example, needs_current_node, pack, run_node, write_examples
from tap import CACHE, CALLER, SOURCE, equal, host, main, need, test, write

# Tests lose the caller's environment, and npm needs its registry.
OUTSIDE = dict(os.environ)
NODES = {"archive": shutil.which("node"), "git": CACHE / "node/bin/node"}


@test(each=NODES, users=[CALLER], seconds=1200)
def npm_builds_and_installs_it(source):
    need(*NODES.values())
    project = Path("a project").absolute()
    write(project / "package.json", {"private": True, "type": "module"})
    wanted = pack(SOURCE, project) if source == "archive" else f"git+file://{SOURCE}"
    environment = dict(OUTSIDE, PATH=f"{os.path.dirname(NODES[source])}:{OUTSIDE['PATH']}")
    host("npm", "install", wanted, cwd=project, env=environment)
    equal(sorted(os.listdir(project / "node_modules/"))[-2:], ["cordon-sandbox", "node-api-headers"])
    Path("node_modules").symlink_to(MODULES)
    for path in (SOURCE / "tests/node").glob("*.mjs"):
        shutil.copy(path, project)
    for node in NODES.values():
        run_node(node, "--expose-gc", project / "files.test.mjs")
        run_node(node, "--expose-gc", project / "policy.test.mjs")
        for example in write_examples(project).values():
            if node == NODES["git"] or not needs_current_node(example):
                check_example(node, example)


main()
