"""Runs a command in the project that fixture.sh makes, and compares what comes of it."""

import os
import shutil
import stat
from pathlib import Path

from tap import SOURCE, equal, host

FIXTURE = (SOURCE / "tests/everyday/fixture.sh").read_text()
CONDA = "/opt/cordon-tests/current"
# So that a commit has the same id on both sides.
DATES = {f"GIT_{role}_DATE": "2027-01-01T12:00:00Z" for role in ("AUTHOR", "COMMITTER")}


def files():
    """All but git's own, of which the index and the logs hold times. Its branches and settings stand for them."""
    found = {"git": host("sh", "-c", "git for-each-ref; git ls-files --stage; git config --local --list")}
    for path in Path().rglob("*"):
        status = path.lstat()
        if ".git" in path.parts:
            continue
        content = path.read_bytes() if stat.S_ISREG(status.st_mode) else path.is_symlink() and os.readlink(path)
        found[str(path)] = oct(status.st_mode), status.st_uid, content
    return found


def outcome(run):
    """What it gives, and the files that it leaves. Both sides work at one path, since many programs print it."""
    os.mkdir("project")
    os.chdir("project")
    host("sh", "-c", FIXTURE)
    stdout, stderr, status = run()
    found = {"stdout": stdout, "stderr": stderr, "status": status, **files()}
    os.chdir("..")
    shutil.rmtree("project")
    return found


def assert_same(got, wanted):
    differing = [name for name in {*got, *wanted} if got.get(name) != wanted.get(name)]
    equal({name: got.get(name) for name in differing}, {name: wanted.get(name) for name in differing})
