#!/usr/bin/python3
"""The operations "pause", "resume" and "usage" of cordon_control(), on each backend that has the guest."""
import fcntl
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

sys.path.insert(0, os.path.dirname(os.path.realpath(__file__)) + "/../lib")
from tap import USER, build, contains, equal, main, test, wait_until, write

DRIVER = build("tests/linux/control.c", "control")
CONFIGS = {name: {"backend": name} for name in ("namespace", "bwrap", "landlock")}
CONFIGS["oldest landlock"] = {"backend": "landlock", "backends": {"landlock": {"abi": 2}}}
everywhere = test(each=list(CONFIGS))


class Sandbox:
    def __init__(self, driver):
        self.driver = driver

    def ask(self, *words):
        print(*words, file=self.driver.stdin, flush=True)
        return self.driver.stdout.readline().strip()

    def start(self, script, timeout_ms=60000, rows=0):
        return int(self.ask("start", timeout_ms, rows, script))

    def pause(self):
        equal(self.ask("pause"), "{}")

    def resume(self):
        equal(self.ask("resume"), "{}")

    def usage(self):
        return json.loads(self.ask("usage"))


@contextmanager
def opened(name):
    config = json.dumps({**CONFIGS[name], "workspace": os.getcwd()})
    with subprocess.Popen([DRIVER, config], stdin=-1, stdout=-1, text=True) as driver:
        yield Sandbox(driver)
    equal(driver.returncode, 0)


def beat(file):
    return f"while :; do echo >>{file}; sleep 0.01; done"


def size(file):
    return os.path.getsize(file) if os.path.exists(file) else 0


def grow(*files):
    for file in files:
        before = size(file)
        wait_until(lambda: size(file) > before)  # noqa: B023


def stand_still(*files):
    before = [size(file) for file in files]
    time.sleep(0.15)
    equal([size(file) for file in files], before)


@everywhere
def a_pause_stops_every_process_and_is_not_reported_as_a_stop(name):
    files = "plain", "orphan", "terminal"
    with opened(name) as box:
        equal(box.ask("wait", box.start(f"setsid sh -c '{beat('orphan')}' &")), "exited 0")
        jobs = box.start(beat("plain")), box.start(beat("terminal"), rows=24)
        box.resume()
        for _ in range(2):
            grow(*files)
            box.pause()
            box.pause()
            stand_still(*files)
            box.resume()
        grow(*files)
        equal([box.ask("stops", job) for job in jobs], ["0", "0"])


@everywhere
def a_pause_stops_threads_and_processes_that_keep_forking(name):
    code = """
import os, sys, threading, time
end, beat = time.time() + 30, os.open(sys.argv[1], os.O_WRONLY | os.O_CREAT | os.O_APPEND)
def spawn():
    while time.time() < end:
        os.waitpid(os.posix_spawn('/bin/true', ['true'], {}), 0)
        os.write(beat, b'.')
if sys.argv[1] == 'threads':
    threading.Thread(target=spawn).start()
    spawn()
while time.time() < end and not os.fork():
    os.setsid()
    os.write(beat, b'.')
"""
    write("busy.py", code)
    with opened(name) as box:
        box.start("python3 -S busy.py hops; python3 -S busy.py threads")
        for _ in range(3):
            grow("hops", "threads")
            box.pause()
            stand_still("hops", "threads")
            box.resume()
        grow("hops", "threads")


@everywhere
def a_parent_does_not_see_the_pause_stop_its_child(name):
    write("parent.py", "import os\nif not os.fork(): os.execlp('sh', 'sh', 'child')\nos.waitpid(-1, os.WUNTRACED)")
    write("child", f"echo $$ >pid; {beat('beat')}")
    with opened(name) as box:
        box.start("python3 -S parent.py; echo >seen")
        for _ in range(10):
            grow("beat")
            box.pause()
            box.resume()
        stand_still("seen")
        equal(size("seen"), 0)
        box.start("kill -STOP $(cat pid)")
        wait_until(lambda: size("seen"))


@everywhere
def a_resume_does_not_wake_what_was_stopped_before(name):
    stopped = "plain", "terminal", "member"
    # A shell that is stopped during a vfork waits for its stopped child, and is never reported as stopped.
    steady = """exec perl -e 'open F, ">>{}"; select undef, undef, undef, 0.01 while syswrite F, 1'"""
    with opened(name) as box:
        plain, terminal = box.start(steady.format("plain")), box.start(steady.format("terminal"), rows=24)
        box.start(f"({beat('member')}) & kill -STOP $!; {beat('running')}", rows=24)
        grow("plain", "terminal", "running")
        for job, number in (plain, signal.SIGSTOP), (terminal, signal.SIGTSTP):
            box.ask("signal", job, int(number))
            wait_until(lambda: box.ask("stops", job) == "1")  # noqa: B023
        box.pause()
        box.resume()
        stand_still(*stopped)
        grow("running")
        for job in plain, terminal:
            box.ask("signal", job, int(signal.SIGCONT))
        grow("plain", "terminal")


@everywhere
def signals_wait_for_the_resume(name):
    with opened(name) as box:
        woken, ended = box.start(beat("woken")), box.start(f"trap 'exit 7' TERM; {beat('ended')}")
        grow("woken", "ended")
        box.pause()
        box.ask("signal", woken, int(signal.SIGCONT))
        box.ask("signal", ended, int(signal.SIGTERM))
        stand_still("woken", "ended")
        box.resume()
        equal(box.ask("wait", ended), "exited 7")
        grow("woken")


@everywhere
def a_command_is_refused_during_a_pause(name):
    with opened(name) as box:
        box.pause()
        contains(box.ask("wait", box.start("echo >ran")), "failed invalid", "the sandbox is paused")
        box.resume()
        equal(box.ask("wait", box.start("test ! -e ran")), "exited 0")
        contains(box.ask("nonsense"), "failed unsupported")


def is_locked(file):
    with open(file) as opened_file:
        try:
            fcntl.flock(opened_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


@everywhere
def a_cancel_a_kill_and_closing_end_what_is_paused(name):
    def holder(file):
        return f"exec 9>{file}.lock; flock 9; {beat(file)}"

    with opened(name) as box:
        equal(box.ask("wait", box.start(f"({holder('left')}) &")), "exited 0")
        cancelled, killed = box.start(holder("cancelled"), rows=24), box.start(holder("killed"))
        grow("left", "cancelled", "killed")
        box.pause()
        box.ask("cancel", cancelled)
        box.ask("signal", killed, int(signal.SIGKILL))
        equal([box.ask("wait", job) for job in (cancelled, killed)], ["cancelled", "signaled 9"])
        stand_still("left")
        equal([is_locked(f"{file}.lock") for file in ("cancelled", "killed")], [False] * 2)
        assert is_locked("left.lock")
    assert not is_locked("left.lock")


@test(users=[USER])
def a_timeout_stands_still_during_a_pause():
    with opened("namespace") as box:
        job = box.start(f"exec 9>late.lock; flock 9; {beat('late')}", timeout_ms=1500)
        wait_until(lambda: size("late"))
        box.pause()
        time.sleep(1.6)
        assert is_locked("late.lock")
        box.resume()
        equal(box.ask("wait", job), "timeout")


@everywhere
def usage_counts_running_and_finished_work(name):
    work = "import time\nheld = b'x' * (40 << 20)\nwhile time.process_time() < 0.2: pass\n"
    write("work.py", work + "print(file=open('done', 'w'), flush=True)\ntime.sleep(60)")
    with opened(name) as box:
        equal(box.usage(), {"cpu_ms": 0, "memory": box.usage()["memory"], "processes": 0})
        job = box.start("python3 -S work.py; :")
        wait_until(lambda: size("done"))
        box.pause()
        running = box.usage()
        assert running["processes"] == 2 and running["cpu_ms"] >= 170, running
        assert 40 << 20 <= running["memory"] < 80 << 20, running
        box.ask("cancel", job)
        equal(box.ask("wait", job), "cancelled")
        after = box.usage()
        assert after["processes"] == 0 and after["cpu_ms"] >= 170 and after["memory"] < 10 << 20, after


main()
