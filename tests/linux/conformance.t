#!/usr/bin/python3
"""The conformance suite, on `bwrap` and `landlock`."""
import os
import sys

sys.path.insert(0, os.path.dirname(os.path.realpath(__file__)) + "/../lib")
from manual import check_guarantees
from tap import conform, data, equal, main, need, test


@test(each=["bwrap", "landlock"])
def every_claim_is_proved(backend):
    need("bwrap")
    claimed = next(row["enforces"] for row in data("backends")["backends"] if row["name"] == backend)
    equal(conform(backend), set(claimed))
    check_guarantees(backend, set(claimed))


main()
