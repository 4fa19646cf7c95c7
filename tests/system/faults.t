#!/usr/bin/python3
"""Every fault in turn, in every scene; and load."""
import os
import sys
from concurrent.futures import ThreadPoolExecutor

sys.path.insert(0, os.path.dirname(os.path.realpath(__file__)) + "/../lib")
import faults
from fault_scenes import SCENES, Docker, builder
from fault_servers import SERVERS
from tap import equal, main, output, test

docker = builder.engine.start(builder.engine.Docker)
ALL = {**SCENES, **SERVERS, "docker": lambda: Docker(docker())}
# Each of their runs takes a second or more.
SAMPLES = {"pip": 60, "npm": 20, "docker": 150}


@test(each=ALL, seconds=3600)
def each_fault(name):
    scene = ALL[name]()
    for sweep in scene.sweeps:
        sweep(scene, SAMPLES.get(name))
    scene.finish()


@test(each=ALL, seconds=1800)
def the_disk_fills(name):
    with faults.on_small_disk():
        faults.the_disk_fills(scene := ALL[name](), SAMPLES.get(name))
        scene.finish()


@test(each=["run", "bwrap", "landlock"], seconds=900)
def each_system_call_fails_in_the_guest(name):
    faults.guest_calls_fail(scene := ALL[name]())
    scene.finish()


@test(seconds=900)
def ten_thousand_runs_with_64_at_once():
    def run(number):
        return output(f"echo {number} >>mine; cat mine", "--backend", "namespace") == f"{number}\n"

    with ThreadPoolExecutor(64) as pool:
        equal(sum(pool.map(run, range(10000))), 10000)


main()
