#!/usr/bin/python3
"""The suites that every backend must pass, by both routes, on Docker; and their core on Podman and gVisor."""
import os
import sys
from concurrent.futures import ThreadPoolExecutor

sys.path.insert(0, os.path.dirname(os.path.realpath(__file__)) + "/../lib")
import egress_suite
import engine
import file_suite
import stream_suite
from manual import check_guarantees
from mcp_client import Client
from tap import ROOT, USER, conform, data, equal, main, need, refused, test

docker, podman = engine.start(engine.Docker, tools=True), engine.start(engine.Podman, tools=True)
OTHER_IMAGE = "localhost/cordon-other:1"
# The image has neither curl nor Python, so it borrows the host's.
BORROWED = [word for path in ("/usr", "/lib", "/lib64") if os.path.exists(path) for word in ("--read", path)]


def claimed(flags):
    return set(next(row["enforces"] for row in data("backends", *flags)["backends"] if row["name"] == "docker"))


def by_both_routes(check):
    """At once, since conformance spends most of its time waiting."""
    with ThreadPoolExecutor() as threads:
        list(threads.map(check, ["guest", "api"]))


@test(users=[USER], seconds=400)
def every_claim_is_proved_by_both_routes():
    docker().load(OTHER_IMAGE, engine.busybox_tree("etc/other-note"))

    @by_both_routes
    def _(route):
        flags = docker().flags(route)
        equal((route, conform("docker", *flags, "--other-image", OTHER_IMAGE)), (route, claimed(flags)))
        check_guarantees("docker, local" if route == "guest" else "docker, API", claimed(flags))


@test(users=[ROOT])
def roots_sandbox_keeps_the_rules_for_files():
    """tests/system/engines.t runs the rest."""
    proved = conform("docker", *docker().flags("guest"), "files:", "_paths:", "user:", "descriptor shows")
    equal(proved, {"files", "host_paths", "protected_paths", "user"})


@test
def files_work_through_the_guest():
    equal(file_suite.run(*docker().flags("guest")), "descriptor")


@test(users=[USER], seconds=400)
def files_work_through_the_api():
    equal(file_suite.run(*docker().flags("api")), "tar")


@test(users=[USER], each=egress_suite.CHECKS + egress_suite.SOCKET_CHECKS)
def egress_works_through_the_guest(check):
    egress_suite.run(check, *docker().flags("guest"), *BORROWED)


@test(users=[USER], each=egress_suite.CHECKS + egress_suite.SOCKET_CHECKS)
def egress_works_through_the_api(check):
    egress_suite.run(check, *docker().flags("api", image=engine.TOOLS_IMAGE))


@test(users=[USER], each=stream_suite.CHECKS)
def the_stream_works_through_the_api(check):
    stream_suite.run(check, *docker().flags("api", image=engine.TOOLS_IMAGE))


@test(users=[USER])
def a_secret_reaches_its_host_through_podmans_api():
    egress_suite.run("a_secret_reaches_its_host", *podman().flags("api", image=engine.TOOLS_IMAGE))


@test
def python_runs_warm_through_the_guest():
    code = "import os, sys; print('decimal' in sys.modules, 'cordon-resume' in os.readlink('/proc/self/exe'))"
    with Client(*docker().flags("guest"), *BORROWED, "--preload", "python:decimal") as client:
        for _ in range(3):
            equal(client.call("execute_code", code=code, language="python")["stdout"], "True True\n")


@test(users=[USER], seconds=400)
def podman_runs_commands_within_limits_by_both_routes():
    @by_both_routes
    def _(route):
        checks = ["input comes", "signalled", "memory:", "network:", *["protected_paths:"] * (route == "guest")]
        assert {"memory", "network"} <= conform("docker", *podman().flags(route), *checks), route


@test(users=[USER], seconds=400)
def gvisor_is_driven_through_the_api():
    need("runsc")
    flags = docker().flags(runtime="gvisor")
    checks = "input comes", "timeout:", "allowlist:", "kernel:"
    equal(conform("docker", *flags, *checks), {"timeout", "allowlist", "kernel"})
    refused([*docker().flags(), "--own-kernel"], "'kernel'")
    equal(claimed(flags) & {"pids", "host_paths"}, set())


main()
