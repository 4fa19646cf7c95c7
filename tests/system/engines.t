#!/usr/bin/python3
"""The whole conformance suite on Podman, on gVisor, and as root on Docker, where tests/docker/suites.t runs a part."""
import os
import sys

sys.path.insert(0, os.path.dirname(os.path.realpath(__file__)) + "/../lib")
import engine
from tap import ROOT, USER, conform, data, equal, main, need, test

docker, podman = engine.start(engine.Docker), engine.start(engine.Podman)


def unproved(server, **options):
    flags, other = server.flags(**options), "localhost/cordon-other:1"
    server.load(other, engine.busybox_tree("etc/other-note"))
    claimed = next(row["enforces"] for row in data("backends", *flags)["backends"] if row["name"] == "docker")
    return set(claimed) - conform("docker", *flags, "--other-image", other)


@test(users=[ROOT], each=["guest", "api"], seconds=600)
def docker_proves_every_claim(route):
    equal(unproved(docker(), route=route), set())


@test(each=["guest", "api"], seconds=600)
def podman_proves_every_claim(route):
    equal(unproved(podman(), route=route), set())


@test(users=[USER], seconds=600)
def gvisor_proves_every_claim_but_one():
    """Its network has no control here: the tests give it none at all."""
    need("runsc")
    equal(unproved(docker(), runtime="gvisor"), {"network"})


main()
