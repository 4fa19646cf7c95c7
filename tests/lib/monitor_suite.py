"""What must hold on `gvisor` and on `vm`, beyond conformance: the root, grants, guards and images of `namespace`.

@test(each=monitor_suite.CHECKS)
def monitor(check):
    monitor_suite.run(check, "--backend", "mine")
"""

import os
import stat
import subprocess
from pathlib import Path

import engine
from tap import CORDON, contains, data, equal, host, need, output, refused, result, wait_until, write

WORK = """set -e; id; hostname; pwd; echo $HOME; ls -d / /usr/bin; touch /etc/x /usr/x 2>/dev/null || echo read-only
    git init -q .; echo one >a; git add a
    git -c user.name=A -c user.email=a@example.test commit -qm one; git status -s
    ln -s a link; ln a hard; mkfifo /tmp/pipe; chmod 600 a; stat -c '%a %U %h %F' a link; test -p /tmp/pipe
    tar -cf /tmp/t a; tar -tf /tmp/t
    python3 -c "
import mmap, os, socket, sqlite3, tempfile
with tempfile.TemporaryFile() as file:
    file.truncate(5); mmap.mmap(file.fileno(), 5).write(b'hello'); print(file.read(), os.fstat(file.fileno()).st_size)
print(sqlite3.connect('db').execute('pragma journal_mode=wal').fetchone())
server = socket.socket(socket.AF_UNIX); server.bind('/tmp/s'); server.listen()
socket.socket(socket.AF_UNIX).connect('/tmp/s')"
"""


def ordinary_work_gives_what_it_gives_in_namespaces(*flags):
    need("git", "python3")
    for name in "theirs", "ours":
        os.mkdir(name)
    wanted = output(WORK, "--backend", "namespace", "--workspace", "theirs")
    equal(output(WORK, *flags, "--workspace", "ours", "--timeout", "100"), wanted.replace("theirs", "ours"))
    equal(host("git", "-C", "ours", "log", "--format=%s"), "one\n")


def the_host_and_the_sandbox_see_each_others_writes(*flags):
    write("note", "first\n")
    script = "ls new 2>/dev/null; cat note; read line; cat note new; echo inside >>note; echo done; read line"
    argv = [CORDON, "run", *flags, "--workspace", ".", "--", "sh", "-c", script]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as child:
        equal(child.stdout.readline(), "first\n")
        write("note", "second\n")
        write("new", "new\n")
        print(file=child.stdin, flush=True)
        equal([child.stdout.readline() for _ in range(3)], ["second\n", "new\n", "done\n"])
        equal(Path("note").read_text(), "second\ninside\n")
        child.communicate("\n")


def guards_hold_and_a_grant_is_placed(*flags):
    need("git")
    host("git", "init", "-q", "project")
    write("project/secret", "private")
    write("data/note", "granted\n")
    script = """exec 2>/dev/null; cat secret ~/data/note; touch ~/data/x || echo kept; git config core.pager evil
        git config core.pager; cp /bin/true id; chmod u+s id; ls -A /.cordon/monitor"""
    done = result(script, *flags, "--workspace", "project", "--hide", "project/secret", "--read", "data=~/data")
    equal((done["stdout"], [each["path"] for each in done["held"]]), ("granted\nkept\nevil\n", [".git/config"]))
    assert "evil" not in Path("project/.git/config").read_text()
    assert os.geteuid() != 0 or not os.stat("project/id").st_mode & stat.S_ISUID


def a_guarded_name_cannot_be_moved_or_replaced(*flags):
    write("project/locked/note", "kept")
    write("project/secret", "private")
    script = (
        """exec 2>/dev/null; echo evil >new; mv new locked/note; mv locked moved; mv new secret; rm -f secret; ls"""
    )
    guards = "--read", "project/locked/note", "--hide", "project/secret"
    equal(output(script, *flags, "--workspace", "project", *guards), "locked\nnew\nsecret\n")
    equal([Path("project", name).read_text() for name in ("locked/note", "secret")], ["kept", "private"])


def modes_change_beside_set_id_bits(*flags):
    os.makedirs("project/shared")
    os.chmod("project/shared", 0o2775)
    output("chmod 700 shared; mkdir new; chmod 2770 new", *flags, "--workspace", "project")
    output("touch tool; chmod 4755 tool", *flags, "--workspace", "project", "--user", "root")
    modes = [stat.S_IMODE(os.stat(f"project/{name}").st_mode) for name in ("shared", "new", "tool")]
    equal(modes, [0o2700, 0o2770, 0o755])


def a_guard_that_falls_off_ends_the_run(*flags):
    write("secret", "private")
    argv = [CORDON, "run", *flags, "--workspace", ".", "--hide", "secret", "--", "sh", "-c", "echo up; sleep 60"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as child:
        equal(child.stdout.readline(), "up\n")
        os.rename(write("new", "private"), "secret")
        equal(child.wait(30), 125)
        contains(child.stderr.read(), "secret", "undid its guard")


def an_images_loader_never_runs_outside(*flags):
    """A loader that is no program would fail whatever the host's kernel started with it."""
    host(
        "tar",
        "-xf",
        write("tree.tar", engine.busybox_tree()),
        "-C",
        Path(write("root/etc/ld.so.preload", "/x")).parents[1],
    )
    write("root/lib64/ld-linux-x86-64.so.2", "", 0o755)
    script = "cat /etc/image-note; id -u; echo a >/etc/new; chown 7 /etc/new; cat /etc/new"
    equal(output(script, *flags, "--image", "./root", "--user", "root"), "from the image\n0\na\n")
    assert not os.path.exists("root/etc/new")


def a_named_sandbox_and_a_dry_run_work(*flags):
    output("echo a >note; echo b >~/note", *flags, "--name", "kept")
    equal(output("cat note ~/note", "--backend", "namespace", "--name", "kept"), "a\nb\n")
    write("project/old", "old")
    done = result("mv old new", *flags, "--workspace", "project", "--dry-run")
    equal([(each["path"], each["change"]) for each in done["changes"]], [("new", "added"), ("old", "deleted")])
    equal(os.listdir("project"), ["old"])


def descendants(pid):
    for task in Path(f"/proc/{pid}/task").glob("*/children"):
        for child in task.read_text().split():
            yield child
            yield from descendants(child)


def the_monitor_is_in_a_sandbox_and_ends_with_its_owner(*flags):
    with subprocess.Popen([CORDON, "run", *flags, "--", "sh", "-c", "echo; sleep 60"], stdout=subprocess.PIPE) as owner:
        owner.stdout.readline()
        started = list(descendants(owner.pid))
        assert len(started) >= 2
        for pid in started:
            contains(Path(f"/proc/{pid}/status").read_text(), "NoNewPrivs:\t1")
            devices = Path(f"/proc/{pid}/net/dev").read_text()
            equal([line.split(":")[0].strip() for line in devices.splitlines()[2:]], ["lo"])
        owner.kill()
    wait_until(lambda: not any(os.path.exists(f"/proc/{pid}/task/{pid}/fd/0") for pid in started))


def what_cannot_be_shown_is_refused(*flags):
    refused([*flags, "--read", "/dev/zero"], "/dev/zero", "is a device")
    refused([*flags, "--read", ".=/.cordon/monitor"], "Cordon's own")
    row = next(row for row in data("backends", *flags)["backends"] if "kernel" in row["enforces"])
    equal({"sockets", "warm", "relay"} & set(row["abilities"]), {"relay"})


CHECKS = [
    each.__name__
    for each in (
        ordinary_work_gives_what_it_gives_in_namespaces,
        the_host_and_the_sandbox_see_each_others_writes,
        guards_hold_and_a_grant_is_placed,
        a_guarded_name_cannot_be_moved_or_replaced,
        modes_change_beside_set_id_bits,
        a_guard_that_falls_off_ends_the_run,
        an_images_loader_never_runs_outside,
        a_named_sandbox_and_a_dry_run_work,
        the_monitor_is_in_a_sandbox_and_ends_with_its_owner,
        what_cannot_be_shown_is_refused,
    )
]


def run(check, *flags):
    globals()[check](*flags)
