#!/usr/bin/python3
"""A seeded sample of faults in each scene. tests/system/faults.t has all of them."""
import os
import sys

sys.path.insert(0, os.path.dirname(os.path.realpath(__file__)) + "/../lib")
import faults
from fault_scenes import SCENES
from fault_servers import SERVERS
from tap import ROOT, USER, main, test

QUICK = "run", "guards", "audit", "files", "dry run", "named anew", "landlock"
SLOW = "network", "named copy", "save", "restore", "registry", "pip cached", "mcp", "serving"


def sample(name, size):
    scene = {**SCENES, **SERVERS}[name]()
    for sweep in scene.sweeps:
        sweep(scene, size)
    scene.finish()


@test(each=QUICK)
def many_faults(name):
    sample(name, 6)


@test(each=SLOW, users=[ROOT])
def a_few_faults(name):
    sample(name, 2)


@test(each=["audit", "named anew"], users=[USER])
def the_disk_fills(name):
    with faults.on_small_disk():
        faults.the_disk_fills(scene := SCENES[name](), 2)
        scene.finish()


@test
def system_calls_fail_in_the_guest():
    faults.guest_calls_fail(scene := SCENES["run"](), 15)
    scene.finish()


main()
