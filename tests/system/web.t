#!/usr/bin/python3
"""cordon-sandbox/web in Chromium, in a network of its own."""
import os
import shutil
import sys

sys.path.insert(0, os.path.dirname(os.path.realpath(__file__)) + "/../lib")
from manual import blocks
from node_package import NODES, PROJECT, install, run_node
from tap import ROOT, contains, main, need, test

install()


@test(users=[ROOT], seconds=600)
def the_browsers_backend_confines_code():
    need("chromium", "ip")
    apart = "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "-"
    suite = "--test-reporter=spec", PROJECT / "browser.mjs", shutil.which("chromium"), *blocks("docs/web.md", "js")
    contains(run_node("unshare", *apart, NODES["system"], *suite), "pass 9")


main()
