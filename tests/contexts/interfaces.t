#!/usr/bin/python3
"""Contexts through the command, MCP and REST, and what the tools' instructions say is installed."""
import base64
import json
import os
import signal
import struct
import subprocess
import sys
from pathlib import Path

sys.path.insert(0, os.path.dirname(os.path.realpath(__file__)) + "/../lib")
from mcp_client import Client
from pictures import png
from running import fails, must, started
from serving import Server
from tap import CORDON, USER, contains, cordon, data, equal, host, main, test, write

once = test(users=[USER])
CELL = "--context", "main", "--lang", "python", "-c"
PICTURE = """
import base64
class Picture:
    def __init__(self, encoded): self.encoded = encoded
    def __repr__(self): return "a picture"
    def _repr_png_(self): return base64.b64decode(self.encoded)
"""


def picture(width):
    return base64.b64encode(png(width, 2, [bytes(3 * width)] * 2)).decode()


@test
def run_shows_the_last_value_and_ends_as_a_script_does():
    done = cordon("run", "--out", "out", *CELL, "file = open('left-open', 'w'); file.write('a'); print('b'); 6 * 7")
    equal((done.returncode, done.stdout, done.stderr, Path("out/left-open").read_text()), (0, "b\n42\n", "", "a"))
    done = cordon("run", *CELL, f"{PICTURE}Picture('{picture(1)}')")
    equal((done.stdout, "--json" in done.stderr), ("a picture\n", True))
    done = cordon("run", "--context", "main", write("failing.py", "1 / 0"))
    equal((done.returncode, done.stderr.splitlines()[-1]), (1, "ZeroDivisionError: division by zero"))
    contains(fails("run", "--context", "main", "true"), "not a command")


@test
def exec_keeps_state_in_the_holder():
    with started("--name", "box"):
        equal(must("exec", "box", *CELL, f"x = 41{PICTURE}"), "")
        equal(must("exec", "box", "--context", "main", "-c", "print('a'); x + 1"), "a\n42\n")
        made = data("exec", "box", *CELL, f"display(Picture('{picture(1)}')); [x]")
        shown = {"text": "a picture", "png": picture(1), "last_value": False}
        equal(made["results"], [shown, {"text": "[41]", "json": [41], "last_value": True}])
        equal(cordon("exec", "box", "--timeout", "200ms", *CELL, "while True: pass").returncode, 124)
        equal(must("contexts", "box").split()[4:], ["main", "python", "yes", "4"])
        must("contexts", "box", "--restart", "main")
        contains(cordon("exec", "box", *CELL, "x").stderr, "NameError")
        contains(cordon("exec", "box", *CELL, "import os; os._exit(1)").stderr, "the state of 'main' was lost")
        equal(data("contexts", "box", "--remove", "main"), {"contexts": []})
        contains(fails("contexts", "box", "--remove", "main"), "no context 'main'")


@once
def input_for_a_cell_is_refused_and_not_dropped():
    with started("--name", "box"), open(write("input", "text")) as file:
        done = subprocess.run([CORDON, "exec", "box", *CELL, "1"], stdin=file, capture_output=True, text=True)
        equal((done.returncode, done.stdout), (125, ""))
        contains(done.stderr, "no standard input", "/dev/null")


@once
def a_remote_backend_keeps_contexts():
    with Server() as server, started("--name", "box", *server.backend()):
        must("exec", "box", *CELL, "x = 42")
        equal(cordon("exec", "box", "--timeout", "500ms", *CELL, "while True: pass").returncode, 124)
        equal(must("exec", "box", *CELL, "x"), "42\n")


@test(each=["Ctrl-C", "a closed pipe", "a killed caller"], users=[USER])
def a_cell_is_interrupted_by(cause):
    with started("--name", "box"):
        argv = [CORDON, "exec", "box", *CELL, "x = 42\nwhile True: print(x)"]
        with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as child:
            child.stdout.readline()
            if cause == "a closed pipe":
                child.stdout.close()
            else:
                child.send_signal(signal.SIGINT if cause == "Ctrl-C" else signal.SIGKILL)
                child.stdout.read()
            equal(child.wait(), {"Ctrl-C": 130, "a closed pipe": 141, "a killed caller": -9}[cause])
        equal(must("exec", "box", *CELL, "x"), "42\n")


@test
def a_model_gets_values_as_text_and_pictures_as_images():
    with Client() as client:
        client.call("execute_code", code=f"x = 41{PICTURE}", language="python", context="main")
        client.call("execute_code", code="print('a'); x + 1", context="main")
        equal(client.text, "a\n[value]\n42\n[exit code 0]")
        code = f"display(Picture('{picture(1)}'), Picture('AAAA')); Picture('{picture(4000)}')"
        reply = client.attempt("execute_code", code=code, context="main")
        small, scaled = (base64.b64decode(each["data"]) for each in reply["content"] if each["type"] == "image")
        equal((small, struct.unpack(">I", scaled[16:20])), (base64.b64decode(picture(1)), (2000,)))
        contains(client.text, "is not a PNG", "shown at 2000x", "[its picture is image 2]\n")
        equal([sorted(each) for each in reply["structuredContent"]["results"]], [["last_value", "text"]] * 3)
        reply = client.attempt("execute_code", code=f"display(*[Picture('{picture(1)}')] * 12)", context="main")
        equal((len(reply["content"]), client.text.count("at most 10")), (11, 2))


@once
def the_tool_keeps_its_budget_its_timeout_and_its_policy():
    with Client() as client:
        made = client.call(
            "execute_code", code="x = 'a' * 99999; x", language="py", context="main", max_output_tokens=100
        )
        equal((made["truncated"], len(client.text) < 500), (True, True))
        client.call("execute_code", code="while True: pass", context="main", timeout=0.2)
        contains(client.text, "keeps its state", "[exit code 124: timeout]")
        client.call("execute_code", code="x", context="main", restart=True)
        contains(client.text, "NameError")
        client.call("execute_code", code="x=5", language="bash", context="main", restart=True)
        equal(client.call("execute_code", code="echo $x", language="", context="main")["stdout"], "5\n")
        client.fails("invalid", "needs a 'context'", "execute_code", code="1", restart=True)
        assert "results" not in client.call("execute_code", code="1", language="python", context="")
    with Client(tools={"deny": ["execute_code"]}) as client:
        client.fails("denied", "execute_code", "execute_code", code="1", language="python", context="main")


@once
def rest_and_e2b_share_the_contexts_of_a_sandbox():
    with Server("--max-commands", "2") as server:
        box = server.create()
        interpreter = {**box.headers, **box.at(49999)}
        arguments = {"code": f"x = 42{PICTURE}Picture('{picture(1)}')", "language": "python", "context": "main"}
        named = {"X-API-Key": server.key, "E2b-Sandbox-Id": box.id}
        made = server.request("POST", "/v1/tools/execute_code", arguments, named).json
        equal(made["results"], [{"text": "a picture", "png": picture(1), "last_value": True}])
        lines = server.request("POST", "/execute", {"code": "x", "context_id": "main"}, interpreter).body.splitlines()
        equal((json.loads(lines[0])["execution_count"], json.loads(lines[1])["text"]), (2, "42"))
        equal([server.request("POST", "/contexts", {}, interpreter).status for _ in range(2)], [200, 429])


@once
def instructions_name_the_languages_and_packages_that_are_there():
    def said(*flags):
        return [line for line in must("tools", "--instructions", *flags).splitlines() if "Lang" in line or "Py" in line]

    host("/usr/bin/python3", "-m", "venv", "--without-pip", "venv")
    (packages,) = Path("venv/lib").glob("python*/site-packages")
    write(packages / "polars/__init__.py", "")
    os.environ["PATH"] = f"{Path('venv/bin').absolute()}:{os.environ['PATH']}"
    runtimes = {"absent": {"file": "main.absent", "run": ["no-such-program"]}}
    languages, python = said("--config", write("config.json", {"runtimes": runtimes}))
    available = [each["name"] for each in data("runtimes")["runtimes"] if each["available"]]
    equal(languages, f"- Languages: {', '.join(available)}.")
    equal(python, "- Python can import, among others: polars.")
    equal(must("run", *CELL, "import polars"), "")
    equal(said("--image", "python:3"), ["- Languages: call list_runtimes to learn which are installed."])


main()
