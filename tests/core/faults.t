#!/usr/bin/python3
"""A sample of faults. tests/system/faults.t has all of them."""
import os
import sys

sys.path.insert(0, os.path.dirname(os.path.realpath(__file__)) + "/../lib")
from faults import Scene, fail_allocations, fail_calls, kill_at_random, run_out_of_descriptors
from tap import main, test


@test
def allocations_fail():
    fail_allocations(Scene(), step=7)


@test
def system_calls_fail():
    fail_calls(Scene(), sample=25)


@test
def descriptors_run_out():
    run_out_of_descriptors(Scene())


@test
def cordon_is_killed():
    kill_at_random(Scene(), 30)


main()
