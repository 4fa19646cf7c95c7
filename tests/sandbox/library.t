#!/usr/bin/python3
"""The library in a host program, and the examples that embed it."""
import os
import sys

sys.path.insert(0, os.path.dirname(os.path.realpath(__file__)) + "/../lib")
from tap import SOURCE, USER, build, contains, equal, host, main, test

HOST = build("tests/sandbox/host.c", "host", f"-I{SOURCE}/tests/lib", "-D_GNU_SOURCE")
CROWD = build("tests/sandbox/crowd.c", "crowd")
EMBED = build("examples/embed/embed.c", "embed")


@test(each=["namespace", "process"])
def a_threaded_host_with_its_own_signals(backend):
    contains(host(HOST, backend), "ok 6 - nothing_leaks")


@test(each=["open", "pool", "shared", "handle"], users=[USER])
def calls_past_the_descriptor_limit_wait_their_turn(way):
    equal(host(CROWD, way), "50\n")


@test
def the_embedding_example():
    equal(host(EMBED), "exited, status 0: 42\ntimeout, status 124: \n")


main()
