#!/usr/bin/python3
"""`cordon serve` with the OpenAI Agents SDK's E2B client, and its status page in Chromium. The cases are in serve.mjs.

With CORDON_SCREENSHOTS set to a directory, pictures of the page are left there."""
import os
import shutil
import subprocess
import sys

sys.path.insert(0, os.path.dirname(os.path.realpath(__file__)) + "/../lib")
from serving import Server, copy_clients, environment, node

import servers
from tap import ROOT, SOURCE, USER, main, need, test

HERE = SOURCE / "tests/system"
JUPYTER = "/opt/cordon-tests/jupyter"
SCREENSHOTS = os.environ.get("CORDON_SCREENSHOTS", "")
copy_clients()


def run(server, case, **variables):
    need("node", HERE / "node_modules/@openai/agents-extensions", HERE / "node_modules/playwright-core")
    subprocess.run(["node", HERE / "serve.mjs", case], env=dict(environment(server.url), **variables), check=True)


@test(users=[ROOT])
def the_openai_agents_sdk_works_unchanged():
    with Server() as server:
        run(server, "agents", OPENAI_AGENTS_DISABLE_TRACING="1")


@test(users=[ROOT])
def the_status_page_works_in_chromium():
    need("chromium")
    port = servers.nginx().http
    network = {"allow": [f"a.example.test:{port}"], "deny": "c.example.test", "ask": True}
    network["resolve"] = {f"{name}.example.test": "127.0.0.1" for name in "abc"}
    with Server(config={"network": network}) as server:
        run(server, "page", CHROMIUM=shutil.which("chromium"), HTTP=str(port), SCREENSHOTS=SCREENSHOTS)


@test(users=[USER], each=["r", "magics"])
def the_interpreter_has(case):
    need({"r": "Rscript", "magics": "/usr/lib/python3/dist-packages/IPython"}[case])
    with Server("--env", "PATH=/usr/bin:/bin") as server:
        node(server.url, "interpreter.mjs", case)


def with_jupyter(*flags):
    need(f"{JUPYTER}/bin/python3")
    return Server("--env", f"PATH={JUPYTER}/bin:/usr/bin:/bin", "--read", JUPYTER, *flags)


@test(each=["jupyter", "values", "charts", "magics"])
def on_ipykernel_the_interpreter_has(case):
    with with_jupyter() as server:
        node(server.url, "interpreter.mjs", case)


@test(users=[USER])
def on_ipykernel_the_official_client_works():
    with with_jupyter() as server:
        node(server.url, "sdk.mjs", "python")


@test(users=[USER])
def on_ipykernel_modules_are_preloaded():
    with with_jupyter("--preload", "python:ipykernel.zmqshell,pandas") as server:
        node(server.url, "interpreter.mjs", "preloaded")


@test(users=[USER])
def a_broken_ipykernel_is_reported_and_cells_still_run():
    with with_jupyter("--env", "PYTHONPATH=/tmp/broken") as server:
        node(server.url, "interpreter.mjs", "broken")


@test(users=[USER], each=[[], ["--timeout", "2"]])
def commands_and_cells_outlast_a_long_pause(flags):
    with Server(*flags) as server:
        node(server.url, "state.mjs", "waiting")


main()
