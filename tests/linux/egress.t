#!/usr/bin/python3
"""The egress suite: transparently over `bwrap`, and through the explicit proxy over `landlock`."""
import os
import sys

sys.path.insert(0, os.path.dirname(os.path.realpath(__file__)) + "/../lib")
import egress_suite
from tap import ROOT, main, test


@test(each=egress_suite.CHECKS + egress_suite.SOCKET_CHECKS)
def over_bwrap(check):
    egress_suite.run(check, "--backend", "bwrap")


# The wrapper's own tests run these as an ordinary user.
@test(each=egress_suite.CHECKS, users=[ROOT])
def over_landlock(check):
    egress_suite.run(check, "--backend", "landlock")


main()
