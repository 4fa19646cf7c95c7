#!/usr/bin/python3
"""The everyday commands give the same from a warm interpreter as from a cold one."""
import os
import re
import shlex
import sys

for folder in "lib", "everyday", "python":
    sys.path.insert(0, f"{os.path.dirname(os.path.realpath(__file__))}/../{folder}")
import project
from commands import CURRENT, SYSTEM, lines
from installed import cordon
from tap import USER, main, need, test
from warmed import is_warm


def as_python(line):
    """A line that is only Python runs in the interpreter itself. Any other is its child."""
    if re.fullmatch(r"python3 -c '[^']*'", line):
        return shlex.split(line)[2]
    return f"import subprocess, sys; sys.exit(subprocess.call(['sh', '-c', {line!r}]))"


def outcome(line, warm):
    def run():
        settings = {"warm": warm, "preload": {"python": ["subprocess", "random"]}, "env": project.DATES}
        with cordon.Sandbox(workspace=".", **settings) as box:
            assert is_warm(box) == warm
            done = box.run_code(as_python(line), "python", timeout=100)
        return *(re.sub("cordon-[0-9a-f]{12}", "X", text) for text in (done.stdout, done.stderr)), done.exit_code

    return project.outcome(run)


def compare(line):
    os.environ.update(project.DATES)
    project.assert_same(outcome(line, warm=True), outcome(line, warm=False))


@test(each=lines(SYSTEM))
def with_the_systems_programs(line):
    compare(line)


@test(each=lines(CURRENT), users=[USER])
def with_current_toolchains(line):
    need(f"{project.CONDA}/bin/go")
    os.environ["PATH"] = f"{project.CONDA}/bin:{os.environ['PATH']}"
    compare(line)


main()
