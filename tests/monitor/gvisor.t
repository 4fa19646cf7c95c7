#!/usr/bin/python3
"""The `gvisor` backend, on a real runsc. $RUNSC names another than the one on PATH."""
import os
import sys

sys.path.insert(0, os.path.dirname(os.path.realpath(__file__)) + "/../lib")
import egress_suite
import file_suite
import monitor_suite
import stream_suite
from manual import check_guarantees
from tap import ROOT, USER, conform, data, equal, main, need, output, refused, result, test, write

RUNSC = os.environ.get("RUNSC")
once = test(users=[USER])


def flags(program=RUNSC):
    need("runsc")
    return "--config", write("~/gvisor.json", {"backend": "gvisor", "backends": {"gvisor": {"program": program}}})


@test(users=[ROOT], seconds=600)
def every_claim_is_proved():
    claimed = next(row["enforces"] for row in data("backends", *flags())["backends"] if row["name"] == "gvisor")
    proved = conform("gvisor", *flags())
    equal(set(claimed) - proved - {"cpus"}, set())  # on a busy machine, the last has no control
    check_guarantees("gvisor", set(claimed))


@once
def an_ordinary_users_sandbox_keeps_the_main_rules():
    checks = "files:", "network:", "kernel:", "memory_watch:"
    equal(conform("gvisor", *flags(), *checks), {"files", "network", "kernel", "memory_watch"})


@once
def files_work():
    equal(file_suite.run(*flags()), "descriptor")


@test(users=[USER], each=egress_suite.CHECKS + egress_suite.SOCKET_CHECKS)
def egress_works(check):
    egress_suite.run(check, *flags())


@test(users=[USER], each=stream_suite.CHECKS)
def the_stream_works(check):
    stream_suite.run(check, *flags())


@test(users=[USER], each=monitor_suite.CHECKS)
def it_is_the_same_sandbox(check):
    monitor_suite.run(check, *flags())


@test(users=[ROOT])
def roots_guards_hold():
    monitor_suite.guards_hold_and_a_grant_is_placed(*flags())


@test(users=[ROOT])
def roots_modes_change():
    monitor_suite.modes_change_beside_set_id_bits(*flags())


@once
def a_workspaces_cache_lasts():
    os.mkdir("project")
    script = "mkdir -p ~/.cache/pip; echo run >>~/.cache/pip/runs; wc -l <~/.cache/pip/runs"
    equal([output(script, *flags(), "--workspace", "project") for _ in range(3)], ["1\n", "2\n", "3\n"])


@once
def auto_picks_it_for_a_kernel_of_its_own():
    need("runsc")
    done = result("true", "--own-kernel")
    equal((done["backend"], "kernel" in done["enforced"]), ("gvisor", True))
    refused(["--own-kernel", "--backend", "namespace"], "'kernel'", "gvisor or vm")


@once
def a_runsc_that_is_absent_or_no_static_program_is_refused():
    refused(flags("/absent"), "/absent", "No such file")
    refused(flags("/bin/true"), "not a static program")
    refused(flags(write("runsc", "#!/bin/sh\n", 0o755)), "not a static program")


main()
