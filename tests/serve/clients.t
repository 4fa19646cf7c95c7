#!/usr/bin/python3
"""npm's `e2b` and `@e2b/code-interpreter` against `cordon serve`. The cases are in sdk.mjs and interpreter.mjs."""
import os
import subprocess
import sys

sys.path.insert(0, os.path.dirname(os.path.realpath(__file__)) + "/../lib")
from serving import Server, copy_clients, node

import servers
from tap import ROOT, USER, main, need, test

copy_clients()


@test(each=["lifecycle", "commands", "terminals", "ports", "python", "languages", "unsupported"], users=[USER])
def the_official_client_works_for(case):
    with Server() as server:
        node(server.url, "sdk.mjs", case)


@test
def the_official_client_works_for_files():
    with Server() as server:
        node(server.url, "sdk.mjs", "files")


@test(users=[ROOT])
def the_official_client_works_under_root():
    with Server() as server:
        node(server.url, "sdk.mjs", "terminals")


@test(users=[USER])
def figures_come_back_as_images_and_data():
    need("/usr/lib/python3/dist-packages/matplotlib")
    with Server("--env", "PATH=/usr/bin:/bin", "--read", "/etc/matplotlibrc") as server:
        node(server.url, "interpreter.mjs", "charts")


@test(users=[USER], each=["values", "typescript", "java"])
def the_interpreter_has(case):
    need({"values": "python3", "typescript": "tsc", "java": "javac"}[case])
    with Server() as server:
        node(server.url, "interpreter.mjs", case)


@test(users=[USER], each=["bwrap", "landlock"])
def the_official_client_works_over(backend):
    need("bwrap")
    with Server("--backend", backend) as server:
        node(server.url, "sdk.mjs", "commands")


@test(users=[USER])
def the_official_client_works_over_tls():
    flags = "--tls-cert", servers.IDENTITY.certificate, "--tls-key", servers.IDENTITY.key
    with Server(*flags, ca_file=servers.CA_FILE) as server:
        node(server.url, "sdk.mjs", "brief", "ports", NODE_EXTRA_CA_CERTS=servers.CA_FILE)
        plain = subprocess.run(["curl", "-sm5", f"http://127.0.0.1:{server.port}/health"], capture_output=True)
        assert plain.returncode and not plain.stdout


main()
