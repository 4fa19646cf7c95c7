#!/usr/bin/python3
"""Other people's clients and servers."""
import os
import re
import sys
from pathlib import Path

sys.path.insert(0, os.path.dirname(os.path.realpath(__file__)) + "/../lib")
from mcp_client import ONCE, Client
from tap import CORDON, PREFIX, SOURCE, equal, host, main, need, test, write

MODULES = SOURCE / "tests/mcp/node_modules"
DRIVER = SOURCE / "tests/mcp/sdk-client.mjs"


@test(users=ONCE, each=["handshake", "stateless"])
def the_official_client_drives_every_tool(revision):
    need("node", MODULES)
    write("~/skills/greet/SKILL.md", "---\nname: greet\ndescription: Greets.\n---\nSay hello.\n")
    settings = write("~/settings.json", {"skills": "skills", "memory": "memory"})
    host("node", DRIVER, revision, CORDON, "mcp", "--structured", "--config", settings)


@test(users=ONCE)
def another_server_works_under_cordon_run():
    need("node", MODULES)
    os.environ.update(INSIDE=os.getcwd(), OUTSIDE=write("~/data/private", "text"))
    server = (
        "--",
        "node",
        MODULES / "@modelcontextprotocol/server-filesystem/dist/index.js",
        os.path.dirname(os.getcwd()),
    )
    start = "node", DRIVER, "filesystem", CORDON, "run", "--workspace", ".", "--read", MODULES
    equal(host(*start, *server), "refused\n")
    equal(Path("note.txt").read_text(), "from inside")
    equal(host(*start, "--read", "~/data", *server), "read\n")


@test(users=ONCE)
def the_shipped_skill_loads_and_its_commands_run():
    with Client(skills=str(PREFIX / "share/cordon/conf")) as client:
        text = client.call("load_skill", name="cordon")["instructions"]
    write("script.py", "print(1)\n")
    write("data.csv", "a\n")
    write("Makefile", "test clean:\n\t@true\n")
    commands = [line for line in re.findall(r"^cordon .*", text, re.M) if "--allow-host" not in line]
    assert len(commands) > 4
    for command in commands:
        host("sh", "-c", command)


main()
