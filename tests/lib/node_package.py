"""A project outside the checkout, in which npm has installed cordon-sandbox. Call install() before main()."""

import atexit
import ctypes
import os
import re
import shutil
import subprocess
from pathlib import Path

from manual import PAGES, blocks
from tap import CACHE, PREFIX, SOURCE, SYSTEM_PATH, TOP, equal, host, skip_all, write

MODULES = SOURCE / "tests/node/node_modules"
PROJECT = TOP / "js/project"
PACKAGE = PROJECT / "node_modules/cordon-sandbox"
NODES = {"system": shutil.which("node"), "current": TOP / "node/bin/node"}
# Cordon is not on this PATH. conda's Node would look for OpenSSL's settings in root's home.
ENVIRONMENT = {"PATH": SYSTEM_PATH, "OPENSSL_CONF": os.devnull, "OPENAI_AGENTS_DISABLE_TRACING": "1"}
CLONE_NEWNS = 0x20000


def show(directory, place):
    """The ordinary user may not be able to reach the directory, and a copy would take too long."""
    place.parent.mkdir(parents=True, exist_ok=True)
    if os.geteuid():
        return place.symlink_to(directory)
    assert ctypes.CDLL(None).unshare(CLONE_NEWNS) == 0, "cannot make a mount namespace"
    host("mount", "--make-rslave", "/")
    place.mkdir()
    host("mount", "--bind", "-o", "ro", directory, place)
    atexit.register(subprocess.run, ["umount", "--lazy", place])


def pack(directory, destination):
    environment = dict(os.environ, TSC=f"{MODULES}/.bin/tsc")
    name = host("npm", "pack", "--silent", "--pack-destination", destination, cwd=directory, env=environment)
    return destination / name.split()[-1]


def install():
    """From `npm pack`, with the staged Cordon in place of a second build. The frameworks are one directory up."""
    if not MODULES.exists():
        skip_all("tests/node/setup.test has not run")
    write(PROJECT / "package.json", {"private": True, "type": "module"})
    archives = pack(SOURCE, PROJECT), pack(MODULES / "node-api-headers", PROJECT)
    flags = "-Wall -Wextra -Wshadow -Werror -Wno-missing-field-initializers"
    environment = dict(os.environ, CORDON_PREFIX=str(PREFIX), CFLAGS=flags)
    host("npm", "install", "--offline", "--no-audit", *archives, cwd=PROJECT, env=environment)
    show(MODULES, PROJECT.parent / "node_modules")
    if (CACHE / "node").exists():
        show(CACHE / "node", TOP / "node")
    for path in (SOURCE / "tests/node").glob("*.mjs"):
        shutil.copy(path, PROJECT)


def copy_document_agent():
    """Returns its folder in the project, and its sample files."""
    agent = PROJECT / "agent"
    shutil.copytree(SOURCE / "examples/document-agent", agent, ignore=shutil.ignore_patterns("node_modules", "out"))
    return agent, sorted((agent / "sample").iterdir())


def run_node(node, *arguments, **environment):
    argv = [str(word) for word in (node, *arguments)]
    done = subprocess.run(argv, env={**os.environ, **ENVIRONMENT, **environment}, capture_output=True, text=True)
    assert done.returncode == 0, f"{done.returncode}\n{done.stdout[-4000:]}\n{done.stderr[-3000:]}"
    return done.stdout


def write_examples(project):
    """Writes the manual's examples for Node, and returns their files by name."""
    examples = {}
    for page in sorted(PAGES):
        for number, block in enumerate(blocks(page, "js"), 1):
            if re.search(r'from "cordon-sandbox(?!/web)', block):
                # The reader's own model, for which the tests have a script.
                kind = re.search(r"CordonSandboxClient|/openai-agents|/ai|/langchain|$", block)[0].strip("/")
                block = block.replace('"./model.js"', f'"./example-models.mjs?{kind}"')
                examples[f"{page} {number}"] = write(project / f"example-{len(examples)}.mjs", block)
    return examples


def needs_current_node(example):
    return "await using" in Path(example).read_text()


def check_example(node, example):
    """A comment after console.log() is what that line prints."""
    shown = re.findall(r"console\.log\(.*\); +// (.*)", Path(example).read_text())
    assert shown
    equal([line for line in run_node(node, example).splitlines() if line], shown)
