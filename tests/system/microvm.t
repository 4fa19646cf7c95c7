#!/usr/bin/python3
"""The rest of the `vm` backend's tests, which are slow under emulation."""
import os
import sys
from pathlib import Path

sys.path.insert(0, os.path.dirname(os.path.realpath(__file__)) + "/../lib")
import egress_suite
import monitor_suite
import servers
import stream_suite
from microvm import flags
from tap import ROOT, USER, build, contains, data, equal, host, main, output, refused, result, test

CHECKPOINT = build("tests/monitor/checkpoint.c", "checkpoint")


@test(users=[USER], seconds=300)
def only_an_open_network_reaches_the_host():
    script = f"ls /sys/class/net; curl -fsS -m 20 10.0.2.2:{servers.nginx().http}; true"
    equal(output(script, *flags()), "lo\n")
    equal(output(script, *flags(), "--network", "all"), "eth0\nlo\nhello\n")


@test(users=[USER], each=egress_suite.CHECKS + egress_suite.SOCKET_CHECKS)
def egress_works(check):
    egress_suite.run(check, *flags())


@test(users=[USER], each=stream_suite.CHECKS)
def the_stream_works(check):
    stream_suite.run(check, *flags())


@test(users=[ROOT, USER], each=monitor_suite.CHECKS)
def it_is_the_same_sandbox(check):
    monitor_suite.run(check, *flags())


@test(users=[USER], seconds=300)
def a_checkpoint_has_the_machines_own_files():
    os.mkdir("project")
    equal(host(CHECKPOINT, flags()[1], "project"), "in the home\nin tmp\n")


@test(users=[USER])
def a_damaged_boot_is_an_error_until_it_is_pruned():
    output("true", *flags())
    for devices in Path(os.environ["XDG_CACHE_HOME"]).glob("cordon/machines/*/devices"):
        devices.write_bytes(b"damaged")
    refused(flags(), "cordon prune machines")
    assert data("prune", "machines", *flags())["entries"]
    contains(result("true", *flags())["enforced"], "kernel")


main()
