#!/usr/bin/python3
"""examples/grader"""
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from installed import environment
from tap import ROOT, SOURCE, TOP, USER, build, contains, equal, main, test, write

GRADER = shutil.copy(SOURCE / "examples/grader/grade.py", TOP)
FLAKY = build("tests/python/flaky.c", "flaky.so")
RIGHT = "read a b; echo $((a + b))"
PROGRAMS = {
    "right.sh": (RIGHT, "accepted"),
    "saved-on-windows.PY": ("\ufeffprint(sum(map(int, input().split())), '\\r')\r\n", "accepted"),
    "right.c": (
        '#include <stdio.h>\nint main() { int a, b; scanf("%d %d", &a, &b); printf("%d", a + b); }',
        "accepted",
    ),
    "fresh.sh": (f"[ -e seen ] || {{ {RIGHT}; }}; touch seen", "accepted"),
    "first-only.sh": ("echo 3", "wrong_answer"),
    "broken.c": ("int main( {", "compile_error"),
    "binary.c": ("\0", "compile_error"),
    "fails.sh": (f"{RIGHT}; exit 125", "runtime_error"),
    "spins.sh": ("while :; do :; done", "time_limit"),
    "greedy.pl": ("my @all; push @all, 'x' x 5e6 for 1..60; sleep 9", "memory_limit"),
    "loud.sh": ("seq 100000", "output_limit"),
    "endless.sh": ("yes", "output_limit"),
    "broken.py": ("print(1", "compile_error"),
    "heap.js": ("const all = []; for (;;) all.push({ n: all.length })", "memory_limit"),
    "chatty.sh": ("seq 100000 >&2; echo 0", "wrong_answer"),
}


def grade(programs, *flags):
    write("cases/1.in", "1 2\n"), write("cases/1.out", "3\n")
    write("cases/2.IN", "\ufeff20 22\r\n"), write("cases/2.out", "\ufeff42\r\n")
    for name, code in programs.items():
        write(f"programs/{name}", code)
    argv = [sys.executable, GRADER, *flags, "cases", "programs"]
    done = subprocess.run(argv, capture_output=True, text=True, env=environment())
    return done, {Path(row["program"]).name: row for row in map(json.loads, done.stdout.splitlines())}


def verdicts(rows):
    return {name: row["verdict"] for name, row in rows.items()}


@test(users=[ROOT])
def each_program_gets_its_verdict():
    done, rows = grade({name: code for name, (code, _) in PROGRAMS.items()}, "--time", "1", "--memory", "128M")
    equal(verdicts(rows), {name: verdict for name, (_, verdict) in PROGRAMS.items()})
    equal((done.returncode, rows["first-only.sh"]["case"]), (0, "2"))
    contains(done.stderr, "4 accepted")
    assert rows["spins.sh"]["cpu_ms"] >= 900 and 0 < rows["right.c"]["peak_memory"] < 16 << 20, rows


@test(users=[ROOT])
def a_compiler_may_need_more_memory_than_the_program_gets():
    code = "#include <bits/stdc++.h>\nint main() { int a, b; std::cin >> a >> b; std::cout << a + b; }"
    equal(verdicts(grade({"right.cpp": code}, "--memory", "32M")[1]), {"right.cpp": "accepted"})


def with_wrapper(**settings):
    """An ordinary user may have no cgroup to write to."""
    return "--best-effort", "memory", "--config", write("config.json", {"wrappers": [FLAKY], **settings})


@test(users=[USER])
def a_failed_sandbox_is_tried_again_and_never_scored():
    programs = {f"{number}.sh": RIGHT for number in range(60)}
    programs.update({"wrong.sh": "echo 0", "doomed.sh": f"{RIGHT} # always lost", "other.lua": "", "absent.rb": ""})
    runtimes = {"ruby": {"run": ["no-such-ruby", "{file}"], "version": ["no-such-ruby", "-v"]}}
    done, rows = grade(programs, "--jobs", "1", *with_wrapper(runtimes=runtimes))
    unjudged = dict.fromkeys(["doomed.sh", "other.lua", "absent.rb"], "not_judged")
    equal(verdicts(rows), {**dict.fromkeys(programs, "accepted"), "wrong.sh": "wrong_answer", **unjudged})
    equal((done.returncode, rows["doomed.sh"]["detail"]), (1, "lost: the test lost this sandbox"))


@test(users=[USER])
def a_compiler_that_hits_a_limit_blames_no_program():
    runtimes = {"c": {"compile": ["sleep", "60"], "run": ["true"], "version": ["echo", "1.0"]}}
    done, rows = grade({"right.c": ""}, *with_wrapper(runtimes=runtimes, limits={"compile_timeout": 0.1}))
    equal((done.returncode, rows["right.c"]["detail"]), (1, "the compiler was stopped: timeout"))


@test(users=[USER])
def what_stops_all_judging_is_one_error():
    done, rows = grade({"right.sh": RIGHT}, *with_wrapper(backend="process"))
    equal((done.returncode, rows), (2, {}))
    contains(done.stderr, "grade: ", "process")
    write("cases/3.in", "")
    contains(grade({}, *with_wrapper())[0].stderr, os.path.join("cases", "3.out is missing"))


main()
