#!/usr/bin/python3
"""Everyday commands give the same output, status and files in the default sandbox as on the host."""
import os
import subprocess
import sys

sys.path.insert(0, os.path.dirname(os.path.realpath(__file__)) + "/../lib")
import project
from commands import CURRENT, DIFFERENCES, SYSTEM, lines
from project import CONDA, DATES
from tap import CORDON, USER, equal, main, need, test, write


def outcome(prefix, line):
    def run():
        done = subprocess.run(
            [*prefix, "sh", "-c", line], capture_output=True, text=True, errors="replace", timeout=100
        )
        return done.stdout, done.stderr, done.returncode

    return project.outcome(run)


def compare(line):
    os.environ.update(DATES)
    outside = outcome([], line)
    assert outside["status"] != 127 or line == "no-such-program", f"a program is not installed: {outside['stderr']}"
    passed = [word for name in DATES for word in ("--env", name)]
    inside = outcome([CORDON, "run", "--workspace", ".", *passed, "--"], line)
    project.assert_same(inside, outside)


@test(each=lines(SYSTEM))
def with_the_systems_programs(line):
    compare(line)


@test(each=lines(CURRENT), users=[USER])
def with_current_toolchains(line):
    need(f"{CONDA}/bin/go")
    os.environ["PATH"] = f"{CONDA}/bin:{os.environ['PATH']}"
    compare(line)


@test(each=DIFFERENCES)
def what_the_policy_asks_for_differs(line):
    wanted, _reason = DIFFERENCES[line]
    write("~/secret", "")
    os.environ.update(TOKEN="made up", CALLER=str(os.getpid()))
    inside = outcome([CORDON, "run", "--workspace", ".", "--env", "CALLER", "--"], line)["stdout"]
    equal((inside, outcome([], line)["stdout"] != inside), (f"{wanted}\n", True))


main()
