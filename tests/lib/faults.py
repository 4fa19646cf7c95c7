"""Runs under a fault must give a clear error or the right answer, never a weaker sandbox, and leave nothing behind."""

import collections
import glob
import os
import random
import re
import resource
import signal
import subprocess
import time

from tap import CORDON, build, equal, host, need, wait_until, write

FAIL_ALLOCATION = build("tests/core/fail-allocation.c", "fail-allocation.so", "-D_GNU_SOURCE")
# What a command can see of its own confinement.
PROBE = """grep -E '^(Cap(Eff|Prm)|NoNewPrivs|Seccomp):' /proc/self/status; grep -c : /proc/net/dev; ulimit -p
for path in seen hidden ../outside; do cat $path; done 2>/dev/null
for path in seen .git/config .git/hooks/new /usr/new; do touch $path 2>/dev/null && echo wrote $path; done
git config user.name; echo $GREETING end"""


class Scene:
    """A repository with a hidden file, a config, and the right answer for a run in it."""

    def __init__(self, backend="namespace"):
        write("outside", "outside\n")
        write("~/.gitconfig", "[user]\nname = Ann\n")
        host("git", "init", "-q", "project")
        for name in "seen", "hidden":
            write(f"project/{name}", f"{name}\n")
        config = {"paths": {"hide": ["project/hidden"]}, "env": {"GREETING": "hi"}, "limits": {"pids": 99}}
        flags = ["--backend", backend, "--config", write("config.json", config), "--workspace", "project"]
        self.argv = [CORDON, "run", *flags, "--timeout", "20", "--", "sh", "-c", PROBE]
        self.right = host(*self.argv)
        assert self.right.endswith("seen\nwrote seen\nAnn\nhi end\n"), self.right
        self.owners = []

    def start(self, prefix=(), **options):
        child = subprocess.Popen([*prefix, *self.argv], stdout=-1, stderr=-1, text=True, errors="replace", **options)
        self.owners.append(child.pid)
        return child

    def judge(self, fault, prefix=(), **options):
        """Returns the cause if the run was wrong. Only the convenience of git's name may be lost to a fault."""
        child = self.start(prefix, **options)
        out, err = child.communicate(timeout=60)
        status = child.returncode
        if status == 0 and out in (self.right, self.right.replace("Ann\n", "")):
            return None
        if status in (125, 126, 127) and err.strip() and self.right.startswith(out):
            return None
        return f"{fault}: status {status}, {out!r}, {err!r}"

    def check_nothing_is_left(self):
        def left():
            equal(host(*self.argv), self.right)
            groups = glob.glob("/sys/fs/cgroup/**/cordon-*", recursive=True)
            return [path for path in groups if int(path.split("cordon-")[-1].split("-")[0]) in self.owners]

        wait_until(lambda: not left())
        equal(glob.glob(os.environ["TMPDIR"] + "/*/*"), [])
        equal(host("git", "-C", "project", "status", "--short"), "?? hidden\n?? seen\n")


def report(scene, causes):
    causes = [cause for cause in causes if cause]
    assert not causes, "\n".join(causes)
    scene.check_nothing_is_left()


def fail_allocations(scene, step=1):
    causes, mark = [], os.path.abspath("mark")
    for number in range(1, 100000, step):
        variables = dict(os.environ, LD_PRELOAD=FAIL_ALLOCATION, FAIL_ALLOCATION=str(number), FAIL_MARK=mark)
        causes.append(scene.judge(f"allocation {number}", env=variables))
        if not os.path.exists(mark):
            break
        os.remove(mark)
    assert number > 50, "no allocation failed"
    report(scene, causes)


def fail_calls(scene, sample=None):
    """Fails the Nth call of each kind, in Cordon and in the guest, until the command starts."""
    need("strace")
    host("strace", "-f", "-qq", "-o", "trace", *scene.argv)
    trace = open("trace").read()
    start = re.search(r'^(\d+) +execve\("\S*/sh"', trace, re.M)
    calls, all_calls = (
        collections.Counter(re.findall(r"^(\d+) +(\w+)\(", text, re.M)) for text in (trace[: start.start()], trace)
    )
    # These cannot fail, or have done their work when they do; and the command makes the rest too.
    never = "brk close exit exit_group futex getcpu getegid geteuid getgid getpid gettid getuid rseq umask arch_prctl"
    never += " execve mmap mprotect munmap rt_sigaction rt_sigprocmask set_robust_list set_tid_address"
    faults = sorted({(name, n + 1) for (_, name), count in calls.items() for n in range(count)})
    own = {pid for pid, _ in calls} - {start[1]}
    shared = {(name, n + 1) for (pid, name), count in all_calls.items() if pid not in own for n in range(count)}
    faults = [fault for fault in faults if fault[0] not in never.split()]
    assert len(faults) > 100, faults
    causes = []
    for name, n in random.Random(1).sample(faults, sample) if sample else faults:
        # A fault that the command would meet too goes to Cordon's own process alone.
        follow = [] if (name, n) in shared else ["-f"]
        inject = ["strace", *follow, "-qq", "-o", "/dev/null", f"-etrace={name}", f"-einject={name}:error=EIO:when={n}"]
        causes.append(scene.judge(f"{name} {n}", inject))
    report(scene, causes)


def run_out_of_descriptors(scene):
    def limit(most):
        return lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))

    report(scene, [scene.judge(f"{most} descriptors", preexec_fn=limit(most)) for most in range(4, 64)])


def kill_at_random(scene, times):
    chance = random.Random(2)
    start = time.monotonic()
    host(*scene.argv)
    longest = time.monotonic() - start
    for _ in range(times):
        child = scene.start()
        time.sleep(chance.uniform(0, longest))
        child.send_signal(signal.SIGKILL)
        assert scene.right.startswith(child.communicate(timeout=60)[0])
    report(scene, [])
