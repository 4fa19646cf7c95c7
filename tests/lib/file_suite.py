"""The file API's suite, for any backend and either route. Import it before main(), since it builds a plugin:

    import file_suite
    @test
    def files_work():
        equal(file_suite.run("--backend", "mine"), "tar")   # or "descriptor"

Inside, it needs `sh` and the usual small tools; busybox will do. `Files` drives the API for tests of your own.
"""

import errno
import os
import shutil
import subprocess
import tempfile
from collections import namedtuple
from pathlib import Path

from tap import CORDON, PREFIX, build, contains, equal, write

shutil.copy(build("tests/lib/file-driver.c", "file-driver.so"), PREFIX / "lib/cordon")

NO_FOLLOW, RECURSIVE, EXCLUSIVE, ANYWHERE, IGNORE_CASE, LITERAL = 1, 2, 4, 8, 16, 32
FILE, DIRECTORY, LINK, SPECIAL = 1, 2, 3, 4
ODD_NAMES = ["-rf", "a b", "new\nline", "$(touch x)", "quo'te\"", "back\\n", "*", "é日本", "\udcff\udcfe", "n" * 255]
Entry = namedtuple("Entry", "path target type mode size modified_ns")


class Failure(Exception):
    def __init__(self, code, os_error, message):
        super().__init__(f"{code}: {message}")
        self.code, self.os_error, self.message = code, os_error, message


class Files:
    """An open sandbox, with the command's own options. Texts are str, as os.fsdecode() gives them."""

    def __init__(self, *flags, **options):
        argv = [CORDON, "file-driver", *map(str, flags)]
        self.process = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, **options)
        self.route, self.workspace, self.tmp = self.call("route")[0]

    def __enter__(self):
        return self

    def __exit__(self, kind, *_):
        self.process.stdin.close()
        assert self.process.wait() == 0 or kind

    def call(self, name, *fields, flags=0):
        fields = (field if isinstance(field, bytes) else os.fsencode(str(field)) for field in (name, flags, *fields))
        print("".join(field.hex() + "," for field in fields), file=self.process.stdin, flush=True)
        rows = []
        while (line := self.process.stdout.readline()) not in ("ok\n", "error\n"):
            assert line, f"the driver ended with {self.process.wait()}"
            cells = line.split(",")[:-1]
            rows.append(tuple(int(c[1:]) if c.startswith("#") else os.fsdecode(bytes.fromhex(c)) for c in cells))
        if line == "error\n":
            raise Failure(*rows[-1])
        return rows

    def sh(self, script, user=""):
        status, out, err = self.call("sh", script, user)[0]
        assert status == 0, (script, status, err)
        return out

    def read(self, path, offset=0, limit=0, flags=0):
        return self.call("read", path, offset, limit, flags=flags)[0][0]

    def write(self, path, content, mode=0, flags=0):
        self.call("write", path, content, mode, flags=flags)

    def stat(self, path, flags=0):
        return Entry(*self.call("stat", path, flags=flags)[0])

    def list(self, path=".", depth=0, skip="", flags=0):
        return [row[0] for row in self.call("list", path, depth, skip, flags=flags)]

    def search(self, pattern, path=".", glob="", flags=0):
        return self.call("search", path, pattern, glob, flags=flags)


def fails(code, function, *arguments, os_error=None, **options):
    """Checks that the call fails with that code, and returns the message."""
    try:
        function(*arguments, **options)
    except Failure as failure:
        assert failure.code == code and os_error in (None, failure.os_error), (failure, failure.os_error)
        return failure.message
    raise AssertionError(f"{arguments!r:.200} did not fail")


def describe(top, whole_seconds=True):
    """All that a copy must keep of a tree on the host."""
    found, inodes = {}, {}
    for path in sorted(Path(top).rglob("*")):
        status, name = path.lstat(), str(path.relative_to(top))
        if path.is_symlink():
            found[name] = os.readlink(path)
        elif path.is_dir():
            found[name] = status.st_mode
        else:
            time = status.st_mtime_ns // (10**9 if whole_seconds else 1)
            found[name] = (status.st_mode, time, inodes.setdefault(status.st_ino, name), hash(path.read_bytes()))
    return found


def reading_and_writing(files):
    content = os.fsdecode(bytes(range(256)) * 1200)
    files.write("a/b/data", content)
    equal(files.read("a/b/data"), content)
    equal(files.read(f"{files.workspace}/a/./b//data", 65, 3), "ABC")
    equal(files.read("a/b/data", 10**7), "")
    files.write("run", "#!/bin/sh\necho one", 0o755)
    files.write("run", "#!/bin/sh\necho two")
    equal(files.sh("./run; echo more >>a/b/data; touch a/new; wc -c <a/b/data").split(), ["two", "307205"])
    files.write("empty", "")
    equal(files.stat("empty")[:5], ("empty", "", FILE, 0o644, 0))
    fails("invalid", files.write, "run", "x", flags=EXCLUSIVE, os_error=errno.EEXIST)
    fails("invalid", files.write, "a", "x", os_error=errno.EISDIR)
    fails("invalid", files.write, "run/x", "x", os_error=errno.ENOTDIR)
    contains(fails("not_found", files.read, "a/missing"), "a/missing")
    files.sh("mkfifo pipe")
    # gVisor keeps a named pipe to itself, where the workspace's descriptor does not find it.
    is_hidden = files.route == "descriptor" and "pipe" not in files.list()
    fails("not_found" if is_hidden else "invalid", files.read, "pipe")


def odd_names(files):
    for name in ODD_NAMES:
        files.write(f"{name}/{name}", name)
        equal(files.read(f"{name}/{name}"), name)
    equal(files.list(depth=1), sorted(ODD_NAMES, key=os.fsencode))
    files.call("move", "new\nline/new\nline", "-rf/*")
    files.call("remove", "*", flags=RECURSIVE)
    equal(files.list("-rf"), ["-rf/*", "-rf/-rf"])
    equal(len(files.list(depth=1)), len(ODD_NAMES) - 1)


def links(files):
    outside = f"{files.tmp}/outside-{os.getpid()}"
    files.sh(
        f"mkdir -p real/sub {outside}; echo in >real/f; echo out >{outside}/f; ln -s real/sub near; ln -s loop loop; "
        f"ln -s {files.workspace}/real/f whole; ln -s {outside} away; ln -s ../.. real/up; ln -s {outside} real/away"
    )
    equal(files.read("near/../f"), "in\n")
    files.write("whole", "through")
    equal(files.stat("whole")[:3], ("real/f", "", FILE))
    equal(files.stat("near", NO_FOLLOW)[:3], ("near", "real/sub", LINK))
    for path in "away/f", "real/up/x", "../x", f"{outside}/f":
        contains(fails("denied", files.read, path), "outside")
    fails("denied", files.write, "away/f", "x")
    fails("denied", files.call, "move", "real/f", "away/g")
    fails("denied", files.call, "remove", "away/f")
    fails("invalid", files.read, "loop", os_error=errno.ELOOP)
    files.call("remove", "real", flags=RECURSIVE)
    equal(files.read("away/f", flags=ANYWHERE), "out\n")
    files.write(f"{outside}/g", "far", flags=ANYWHERE)
    equal(files.sh(f"cat {outside}/*; rm -r {outside}"), "out\nfar")


def listing_and_searching(files):
    files.sh(
        "mkdir -p a/deep a.b .git; printf 'one\\r\\nTwo 22\\r\\n' >a/x.c; echo two >a/deep/y.h; echo two >.git/z; "
        "printf 'two\\0' >binary; ln -s a link"
    )
    equal(files.list(), [".git", ".git/z", "a", "a/deep", "a/deep/y.h", "a/x.c", "a.b", "binary", "link"])
    equal(files.list("link", 1), ["a/deep", "a/x.c"])
    equal(files.list("a", skip="a/deep"), ["a/deep", "a/x.c"])
    equal(files.list(skip="!a"), [".git", ".git/z", "a"])
    equal(sorted(files.search("two", flags=IGNORE_CASE)), [("a/deep/y.h", 1, "two"), ("a/x.c", 2, "Two 22")])
    equal(files.search(r"\d+$", glob="**/*.c"), [("a/x.c", 2, "Two 22")])
    equal(files.search("t.o", flags=LITERAL), [])
    fails("invalid", files.search, "(")
    fails("limit", files.search, "((a{100}){100}){100}")


def moving_and_removing(files):
    files.sh("mkdir -p d/e closed/in; echo 1 >d/e/f; echo 2 >g; echo 3 >closed/in/h; chmod 0 closed/in closed")
    files.call("move", "d", "x/y")
    fails("invalid", files.call, "move", "g", "x/y/e/f", flags=EXCLUSIVE, os_error=errno.EEXIST)
    fails("invalid", files.call, "move", "x", "x/y/z")
    files.call("move", "g", "x/y/e/f")
    equal(files.read("x/y/e/f"), "2\n")
    fails("invalid", files.call, "remove", "x", os_error=errno.ENOTEMPTY)
    fails("invalid", files.call, "remove", ".", flags=RECURSIVE)
    fails("not_found", files.call, "remove", "g")
    files.call("mkdir", "x/new/dir")
    files.call("remove", "x/new/dir")
    files.call("remove", "x/y", flags=RECURSIVE)
    files.call("remove", "closed", flags=RECURSIVE)
    equal(files.list(), ["x", "x/new"])


def copying(files):
    top = Path(tempfile.mkdtemp())
    for name in ODD_NAMES:
        write(top / "tree/odd" / name, os.fsencode(name))
    os.utime(write(top / "tree/bin/run", "#!/bin/sh\necho ran", 0o750), (10**9, 10**9))
    os.link(top / "tree/bin/run", top / "tree/same")
    os.symlink("/usr/bin/env", top / "tree/bin/far")
    os.truncate(write(top / "tree/sparse", "head"), 1 << 20)
    write(top / "tree/fixed/file", "x", 0o444)
    (top / "tree/fixed").chmod(0o555)
    (top / "tree/empty").mkdir()
    files.call("copy_in", top / "tree", "")
    equal(files.sh("tree/same; touch tree/bin/mine; rm tree/bin/mine"), "ran\n")
    files.call("copy_out", "tree", top / "back")
    equal(describe(top / "back"), describe(top / "tree"))
    assert (top / "back/sparse").stat().st_blocks < 200
    files.call("write_from", "one", top / "tree/same", 0o600)
    equal(files.stat("one")[2:5], (FILE, 0o600, 18))


def changes(files):
    files.sh("mkdir -p a/b/c; echo 1 >a/b/c/old; echo 1 >a/b/gone; echo 1 >same; echo 1 >sly; touch -r same sly")
    files.call("baseline")
    equal(files.call("changes"), [])
    files.sh("echo 22 >a/b/c/old; rm a/b/gone; echo 333 >a/new; echo 2 >sly; touch -r same sly; cat same; ln -s a l")
    wanted = [("a/b/c/old", "modified", 3), ("a/b/gone", "deleted", 0), ("a/new", "added", 4), ("l", "added", 0)]
    equal(files.call("changes"), [*wanted, ("sly", "modified", 2)])


CHECKS = [reading_and_writing, odd_names, links, listing_and_searching, moving_and_removing, copying, changes]


def run(*flags, checks=CHECKS, **options):
    """Runs the checks in one sandbox, whose workspace they empty. Returns the route: "descriptor" or "tar"."""
    with Files(*flags, **options) as files:
        for check in checks:
            check(files)
            files.sh("chmod -R u+rwx . 2>/dev/null; rm -rf ./* ./.git")
        return files.route
