"""Timing for the benchmarks. Each target is a ratio, so the things compared take turns within one run."""

import os
import shutil
import statistics
import subprocess
import sys
import time

sys.path.insert(0, os.path.dirname(os.path.realpath(__file__)) + "/../lib")

BUBBLEWRAP = "bwrap --unshare-all --die-with-parent --new-session --ro-bind / / --dev /dev --proc /proc --tmpfs /tmp"


def leave_the_network():
    """Starts the benchmark again in a network of its own, so that a peer can call nobody."""
    if sys.argv[1:] == ["apart"]:
        return
    enter, drop = ["unshare", "--net"], []
    if os.geteuid():
        enter, drop = [*enter, "-r"], ["unshare", f"--map-user={os.geteuid()}", f"--map-group={os.getegid()}"]
    sys.exit(subprocess.call([*enter, "sh", "-c", 'ip link set lo up && exec "$@"', "-", *drop, sys.argv[0], "apart"]))


def spawner(argv):
    """A function that runs the command, with no input or output. The command must succeed."""
    argv = [str(word) for word in argv]
    program = shutil.which(argv[0])
    environment = dict(os.environ)
    quiet = [(os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDWR, 0), (os.POSIX_SPAWN_DUP2, 0, 1)]

    def run():
        status = os.waitpid(os.posix_spawn(program, argv, environment, file_actions=quiet), 0)[1]
        assert status == 0, f"{argv} ended with {status}"

    return run


def medians(*actions, rounds=20, batch=10):
    """The median milliseconds of each function or command. They take turns in batches, each after one untimed run,
    so that what one leaves for the kernel to clear up slows itself and not its peer."""
    actions = [action if callable(action) else spawner(action) for action in actions]
    times = [[] for _ in actions]
    for _ in range(rounds):
        for action, taken in zip(actions, times):
            action()
            for _ in range(batch):
                start = time.perf_counter_ns()
                action()
                taken.append((time.perf_counter_ns() - start) / 1e6)
    return [statistics.median(taken) for taken in times]


def report(work, figures, target, met):
    """Prints one row. A missed target is a finding, and not a failure."""
    print(f"{'met   ' if met else 'MISSED'} {work}: {figures} (target: {target})", flush=True)
