#!/usr/bin/python3
"""Every fault in turn, and load."""
import os
import sys
from concurrent.futures import ThreadPoolExecutor

sys.path.insert(0, os.path.dirname(os.path.realpath(__file__)) + "/../lib")
from faults import Scene, fail_allocations, fail_calls, kill_at_random
from tap import equal, main, output, test

BACKENDS = ["namespace", "bwrap"]


@test(each=BACKENDS, seconds=600)
def each_allocation_fails(backend):
    fail_allocations(Scene(backend))


@test(seconds=600)
def each_system_call_fails():
    fail_calls(Scene())


@test(each=BACKENDS, seconds=600)
def cordon_is_killed(backend):
    kill_at_random(Scene(backend), 500)


@test(seconds=900)
def ten_thousand_runs_with_64_at_once():
    def run(number):
        return output(f"echo {number} >>mine; cat mine", "--backend", "namespace") == f"{number}\n"

    with ThreadPoolExecutor(64) as pool:
        equal(sum(pool.map(run, range(10000))), 10000)


main()
