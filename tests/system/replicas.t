#!/usr/bin/python3
"""What tests/serve has the official clients do with one server, they do here with two replicas behind nginx."""
import os
import sys
import tempfile

sys.path.insert(0, os.path.dirname(os.path.realpath(__file__)) + "/../lib")
from debian import make_image
from replicas import Replicas, in_front_of
from serving import copy_clients, node

import servers
from tap import USER, main, test, write

copy_clients()
BALANCERS = {"contrary": True, "by chance": False}
NAMES = [f"{name}.example.test" for name in "abc"]
PLAIN = {
    "sdk.mjs": "lifecycle commands terminals files ports python languages unsupported",
    "state.mjs": "pausing timeouts snapshots volumes",
    "api.mjs": "metadata metrics inbound",
}


def run(balancer, case, *flags, config=None, **variables):
    with Replicas(*flags, config=config) as replicas:
        node(in_front_of(replicas, BALANCERS[balancer]), *case.split(), **variables)


@test(users=[USER], each=BALANCERS, seconds=600)
def sandboxes_work(balancer):
    host_file = str(write("~/host-file", "the host's"))
    for script, cases in PLAIN.items():
        for case in cases.split():
            os.chdir(tempfile.mkdtemp())
            run(balancer, f"{script} {case}", HOST_FILE=host_file)


@test(users=[USER], each=BALANCERS)
def forks_stay_with_their_source(balancer):
    run(balancer, "state.mjs forks", "--max-sandboxes", 6)


@test(users=[USER], each=[f"{balancer}: {case}" for balancer in BALANCERS for case in ("network", "headers")])
def the_network_changes_and_secrets_set_headers(way):
    balancer, case = way.split(": ")
    origin = servers.nginx('location /echo { echo "$http_authorization|$http_x_note"; }')
    allow = [f"{name}:{port}" for name in NAMES[:2] for port in (origin.http, origin.https)]
    network = {"allow": allow, "resolve": dict.fromkeys(NAMES, "127.0.0.1"), "ca_file": servers.CA_FILE}
    run(balancer, f"api.mjs {case}", config={"network": network}, HTTP=str(origin.http), HTTPS=str(origin.https))


@test(users=[USER], each=BALANCERS)
def templates_are_built(balancer):
    image = make_image()
    run(balancer, "api.mjs builds", "--images", image, IMAGE=image)


@test(users=[USER], each=BALANCERS)
def mcp_works_with_sessions_and_without(balancer):
    run(balancer, "mcp.mjs sessions", "--structured")
    run(balancer, "mcp.mjs auto /mcp/mine", "--structured")
    run(balancer, "mcp.mjs auto", "--structured", "--shared")


main()
