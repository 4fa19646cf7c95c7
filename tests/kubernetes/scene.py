"""The cluster that the tests of kubernetes.t share, and its usual namespace."""

import contextlib
import os
import shutil
import subprocess
from pathlib import Path

import cluster as clusters
import tap
from tap import CORDON, equal, wait_until


cluster = clusters.start()
usual = clusters.Namespace(cluster, "usual")
_cache = tap.TOP / "proof"
tap.output("true", *usual.flags(), env={"XDG_CACHE_HOME": _cache, "PATH": tap.SYSTEM_PATH})
_proofs = {path.name: path.read_text() for path in _cache.glob("cordon/kubernetes/*")}
shutil.rmtree(_cache)


def flags(**options):
    """For the usual namespace, whose network this test then need not prove closed again."""
    for name, text in _proofs.items():
        tap.write(f"~/.cache/cordon/kubernetes/{name}", text)
    return usual.flags(**options)


def namespace(prefix="own"):
    """For a test that changes one."""
    return clusters.Namespace(cluster, f"{prefix}-{os.urandom(4).hex()}")


def owned(space=usual):
    """The pods that are not waiting for a sandbox."""
    return [pod for pod in space.list() if "cordon/ready" not in pod["metadata"]["labels"]]


def clear(space=usual):
    cluster.call("DELETE", f"{space.path}/pods?gracePeriodSeconds=0")


@contextlib.contextmanager
def lasting(*options, space=usual, script="echo started; cat"):
    """A run that has printed its first line, with its `pod`."""
    argv = [CORDON, "run", *map(str, options), "--", "sh", "-c", script]
    with subprocess.Popen(argv, text=True, **dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)) as child:
        try:
            assert child.stdout.readline() == "started\n", child.stderr.read()
            (child.pod,) = owned(space)
            child.path = f"{space.path}/pods/{child.pod['metadata']['name']}"
            yield child
        finally:
            child.kill()


def lost(child, *parts, space=usual, seconds=20):
    """The run ends soon, with the cause. Its command has not run again, and its pod is gone."""
    equal(child.wait(seconds), 125)
    equal(child.stdout.read(), "")
    tap.contains(child.stderr.read(), *parts)
    equal(owned(space), [])


def await_end(path):
    wait_until(lambda: cluster.call("GET", path)["status"]["phase"] in ("Succeeded", "Failed"), 30)


def source(name):
    return (Path(__file__).parent / name).read_text()
