#!/usr/bin/python3
"""Limits, and what is left after each kind of ending."""
import contextlib
import glob
import json
import os
import signal
import subprocess
import sys

sys.path.insert(0, os.path.dirname(os.path.realpath(__file__)) + "/../lib")
from serving import BYTES, Server, start_frame
from tap import (
    CORDON,
    PREFIX,
    ROOT,
    USER,
    Skip,
    become_user,
    contains,
    cordon,
    data,
    equal,
    host,
    main,
    need,
    output,
    refused,
    result,
    sh,
    test,
    wait_until,
    write,
)

GREEDY = "python3 -c 'import time; x = bytearray(b\"x\") * (300 << 20); time.sleep(10)'"


def own_cgroup():
    for line in open("/proc/self/cgroup"):
        _, controllers, path = line.rstrip("\n").split(":", 2)
        if controllers == "memory":
            return f"/sys/fs/cgroup/memory{path}"
    return None


def has_hard_memory():
    return "memory" in next(row for row in data("backends")["backends"] if row["name"] == "namespace")["enforces"]


def running(marker):
    found = []
    for path in glob.glob("/proc/[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            found += [path] if open(path).read() == f"sleep\0{marker}\0" else []
    return found


@contextlib.contextmanager
def inside_a_cgroup(limit):
    """Moves the test into a child of its own cgroup, which the ordinary user may write to."""
    parent = own_cgroup()
    if not parent:
        raise Skip("needs cgroup version 1")
    path = f"{parent}/test-{os.getpid()}"
    os.mkdir(path)
    try:
        for name in "", "tasks":
            os.chown(f"{path}/{name}", 65534, 65534)
        open(f"{path}/memory.limit_in_bytes", "w").write(str(limit))
        open(f"{path}/tasks", "w").write("0")
        yield path
    finally:
        open(f"{parent}/tasks", "w").write("0")
        wait_until(lambda: not open(f"{path}/tasks").read())
        os.rmdir(path)


@test
def a_timeout_keeps_the_output_and_spares_nothing():
    marker = f"300.{os.getpid()}"
    done = sh(f"echo early; setsid sleep {marker} & wait", "--timeout", "1")
    equal((done.returncode, done.stdout, running(marker)), (124, "early\n", []))
    contains(done.stderr, "timeout", "--timeout")


@test(each=["namespace", "process"])
def a_timeout_lets_git_remove_its_lock(backend):
    host("git", "init", "-q", "project")
    write("project/file", "text")
    git = "git -c user.name=a -c user.email=a@b -c core.editor='ls .git/index.lock; sleep 30; :'"
    flags = "--backend", backend, "--unconfined", "--workspace", "project", "--timeout", "2"
    done = sh(f"git add file; {git} commit -a; echo late", *flags)
    equal((done.returncode, done.stdout), (124, ".git/index.lock\n"))
    assert not os.path.exists("project/.git/index.lock")


@test
def a_limit_on_memory_is_enforced_or_refused_by_name():
    if has_hard_memory():
        done = sh(GREEDY, "--memory", "64M")
    else:
        refused(["--backend", "namespace", "--memory", "64M"], "'memory'", "cgroup", "--best-effort memory")
        equal([name for name in result("true")["enforced"] if "memory" in name], ["memory_watch"])
        done = sh(GREEDY, "--memory", "64M", "--best-effort", "memory")
    equal(done.returncode, 137)
    contains(done.stderr, "out of memory at 64M", "--memory")


@test(users=[USER])
def no_name_hides_a_process_from_the_memory_watch():
    renamed = 'import ctypes; ctypes.CDLL(None).prctl(15, b"RssAnon: 0"); import time;'
    done = result(GREEDY.replace("import time;", renamed), "--memory", "64M", "--best-effort", "memory")
    equal(done["outcome"], "out_of_memory")


@test(users=[USER])
def the_memory_watch_sees_a_process_whose_first_thread_has_ended():
    code = """#include <pthread.h>
    #include <stdlib.h>
    #include <string.h>
    #include <unistd.h>
    void *held;
    void *grow(void *none) { usleep(50000); held = memset(malloc(400 << 20), 1, 400 << 20); sleep(5); return none; }
    int main(void) { pthread_t thread; pthread_create(&thread, 0, grow, 0); pthread_exit(0); }"""
    done = cordon("run", "--json", "--memory", "128M", "--best-effort", "memory", "--lang", "c", "-c", code)
    equal(json.loads(done.stdout)["outcome"], "out_of_memory")


HELLO = {
    "java": (
        "javac",
        "public class Main { public static void main(String[] a) { "
        'for (int i = 0; i < 1000; i++) a = new String[250000]; System.out.print("hi"); } }',
    ),
    "go": ("go", 'package main\nimport "fmt"\nfunc main() { fmt.Print("hi") }'),
    "javascript": ("node", 'process.stdout.write("hi")'),
}


@test(each=HELLO)
def large_runtimes_start_under_a_small_limit(language):
    need(HELLO[language][0])
    equal(
        cordon(
            "run", "--memory", "256M", "--best-effort", "memory", "--lang", language, "-c", HELLO[language][1]
        ).stdout,
        "hi",
    )


@test
def shared_pages_do_not_count_twice():
    code = "import os, time; x = bytearray(b'x') * (60 << 20); os.fork(); os.fork(); time.sleep(0.4)"
    equal(cordon("run", "--memory", "160M", "--best-effort", "memory", "python3", "-c", code).returncode, 0)


@test(users=[ROOT])
def the_hard_limit_counts_files_and_hidden_memory():
    if not has_hard_memory():
        raise Skip("no cgroup to write to")
    memfd = "python3 -c 'import os; f = os.memfd_create(\"m\"); [os.write(f, bytes(1 << 20)) for _ in range(200)]'"
    for script in "head -c 200M /dev/zero >/tmp/big", memfd:
        equal(result(script, "--memory", "64M", "--disk", "1G")["outcome"], "out_of_memory")
    got = result(f"{GREEDY}; echo went on", "--memory", "64M")
    equal((got["outcome"], got["stdout"], got["denied"][0]["target"]), ("exited", "went on\n", "memory"))


@test(users=[ROOT])
def an_ordinary_user_with_a_cgroup_gets_a_hard_limit_beneath_it():
    with inside_a_cgroup(200 << 20) as path:
        as_user = {"preexec_fn": become_user}
        equal(data("config", **as_user)["settings"]["limits.memory"], "100M")
        got = result(GREEDY, "--memory", "64M", **as_user)
        assert got["outcome"] == "out_of_memory" and "memory" in got["enforced"], got
        equal(result(GREEDY, "--memory", "4G", **as_user)["outcome"], "out_of_memory")
        equal(glob.glob(f"{path}/cordon-*"), [])


@test(users=[ROOT], each=[ROOT, USER])
def files_that_would_fill_a_shared_limit_end_one_sandbox_and_spare_the_rest(owner):
    fill = "head -c 200M /dev/zero >/tmp/big"
    options = {"preexec_fn": become_user} if owner == USER else {}
    os.chmod(os.environ["TMPDIR"], 0o1777)
    with inside_a_cgroup(512 << 20), Server(**options) as server:
        first, second, third, fourth = (server.create() for _ in range(4))
        first.sh(f"{fill}; sleep 60 >/dev/null &")
        second.sh(fill)
        # At full speed, a writer can cross so small a reserve between two samples, and the kernel then kills it first.
        paced = "for i in $(seq 50); do head -c 4M /dev/zero; sleep 0.05; done >/tmp/big"
        ending = third.request("POST", "/process.Process/Start", start_frame(paced)).body
        contains(ending, b"out of memory", b"share 512M")
        upload = fourth.request("POST", "/files?path=big", iter([b"x" * (1 << 20)] * 150), **BYTES)
        contains(upload.body, b"out of memory")
        equal(first.sh("pgrep -c sleep; wc -c </tmp/big"), f"1\n{200 << 20}\n")
        equal(second.sh("wc -c </tmp/big"), f"{200 << 20}\n")
        server.create().sh("head -c 40M /dev/zero >/tmp/small")


@test(users=[ROOT])
def a_copy_that_would_fill_the_host_s_memory_fails():
    host("sh", "-c", "yes | head -c 300M >big; sync big")
    with inside_a_cgroup(200 << 20):
        refused(["--in", "big", "--disk", "1G"], "out of memory for")


@test(users=[ROOT])
def a_run_in_another_pid_namespace_spares_an_idle_sandboxs_cgroup():
    if not own_cgroup():
        raise Skip("needs cgroup version 1")
    with subprocess.Popen([CORDON, "mcp"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        call = {"name": "exec_command", "arguments": {"cmd": "true"}}
        hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
        for number, (method, values) in enumerate([("initialize", hello), ("tools/call", call)]):
            message = {"jsonrpc": "2.0", "id": number, "method": method, "params": values}
            server.stdin.write(json.dumps(message).encode() + b"\n")
            server.stdin.flush()
            server.stdout.readline()
        held = glob.glob(f"{own_cgroup()}/cordon-{server.pid}-*")
        assert held
        subprocess.run(["unshare", "--pid", "--fork", "--mount-proc", CORDON, "run", "true"], check=True)
        assert all(map(os.path.exists, held))


@test(users=[ROOT])
def a_cgroup_left_in_a_pid_namespace_that_has_ended_is_cleared():
    if not own_cgroup():
        raise Skip("needs cgroup version 1")
    # The pid is one that names no process out here.
    free = next(pid for pid in range(30000, 0, -1) if not os.path.exists(f"/proc/{pid}"))
    script = f"echo {free - 1} >/proc/sys/kernel/ns_last_pid; {CORDON} run sh -c 'echo up; sleep 20' & read _"
    with subprocess.Popen(
        ["unshare", "--pid", "--fork", "--mount-proc", "sh", "-c", script], stdin=-1, stdout=-1
    ) as far:
        far.stdout.readline()
        (left,) = glob.glob(f"{own_cgroup()}/cordon-{free}-*")
    wait_until(lambda: cordon("run", "true") and not os.path.exists(left))


@test
def the_limit_on_processes_is_exact():
    code = "import os, time\nfor n in range(1, 50):\n try:\n  os.fork() or time.sleep(9) or os._exit(0)\n"
    code += " except OSError:\n  break\nprint(n)"
    equal(cordon("run", "--pids", "7", "python3", "-c", code).stdout, "7\n")


@test
def a_bounded_fork_bomb_ends_at_its_timeout():
    done = cordon(
        "run", "--pids", "30", "--timeout", "0.5", "perl", "-e", "fork, select undef, undef, undef, 0.01 for 1 .. 500"
    )
    equal(done.returncode, 124)


@test
def a_full_disk_and_spent_processor_time_are_named():
    contains(sh("head -c 5M /dev/zero >big", "--disk", "1M").stderr, "No space left", "--disk")
    done = sh("while :; do :; done", "--cpu-time", "200ms", "--timeout", "60")
    equal(done.returncode, 124)
    contains(done.stderr, "--cpu-time")


@test
def a_disk_that_fills_is_named_though_the_command_succeeds():
    for script in "head -c 5M /dev/zero >big; true", "seq 20000 | xargs touch; true":
        got = result(script, "--disk", "1M")
        equal((got["exit_code"], [denial["target"] for denial in got["denied"]]), (0, ["disk"]))
    equal(result("head -c 500K /dev/zero >small; false", "--disk", "1M")["denied"], [])


@test
def files_that_fill_the_memory_are_named():
    flags = "--memory", "64M", "--disk", "1G", "--best-effort", "memory"
    got = result("head -c 200M /dev/zero >/tmp/big; sleep 5", *flags)
    equal(got["outcome"], "out_of_memory")
    contains(got["denied"][0]["reason"], "files in the private directories", "--memory")
    assert "files" not in result(GREEDY, *flags)["denied"][0]["reason"]


@test(users=[ROOT])
def a_kill_is_not_blamed_on_a_command_beside_it():
    if not has_hard_memory():
        raise Skip("no cgroup to write to")
    code = f"""import concurrent.futures, cordon
with cordon.Sandbox(memory="64M") as box, concurrent.futures.ThreadPoolExecutor() as pool:
    bystander = pool.submit(box.run, ["sh", "-c", "touch up; until [ -e done ]; do sleep 0.05; done; exit 1"])
    greedy = box.run(["sh", "-c", "until [ -e up ]; do sleep 0.05; done; exec " + {GREEDY!r}])
    box.run(["touch", "done"])
    print(greedy.outcome, bystander.result().outcome)"""
    environment = dict(os.environ, PYTHONPATH=str(PREFIX / "share/cordon/python"))
    equal(host(sys.executable, "-c", code, env=environment), "out_of_memory exited\n")


JAVA = "public class Main { public static void main(String[] a) { var k = new java.util.ArrayList<byte[]>(); %s } }"
HEAPS = {
    "javascript": ("node", "const k = []; for (;;) k.push(new Array(10000).fill(1))", "process.abort()"),
    "java": ("javac", JAVA % "for (;;) k.add(new byte[100000]);", JAVA % "k.get(1);"),
}


@test(users=[ROOT], each=HEAPS)
def a_runtimes_full_heap_is_named_and_another_failure_is_not(language):
    program, greedy, faulty = HEAPS[language]
    need(program)
    flags = "--memory", "320M", "--best-effort", "memory", "--timeout", "60", "--lang", language, "-c"
    contains(data("run", *flags, greedy)["denied"][0]["reason"], "--memory")
    got = data("run", *flags, faulty)
    equal((got["exit_code"] != 0, got["denied"]), (True, []))


@test(users=[USER])
def the_time_of_children_that_nobody_waits_for_counts():
    code = '$SIG{CHLD} = "IGNORE"; for (1 .. 40) { fork or do { 1 while (times)[0] < 0.1; exit }; wait }'
    equal(data("run", "--cpu-time", "250ms", "perl", "-e", code)["outcome"], "cpu_timeout")


@test(users=[USER])
def a_share_of_processors_without_a_cgroup_is_refused():
    if "cpus" in next(row for row in data("backends")["backends"] if row["name"] == "namespace")["enforces"]:
        raise Skip("this user has a cgroup")
    refused(["--backend", "namespace", "--cpus", "1"], "'cpus'", "--best-effort cpus")
    assert "cpus" not in result("true", "--cpus", "1", "--best-effort", "cpus")["enforced"]


@test(each=["exit", "SIGTERM", "SIGKILL"])
def nothing_is_left(ending):
    marker = f"300.{os.getpid()}"
    mounts = open("/proc/self/mountinfo").read()
    argv = [CORDON, "run", "--workspace", ".", "sh", "-c", f"(setsid sleep {marker} &); read line"]
    with subprocess.Popen(argv, stdin=subprocess.PIPE) as child:
        wait_until(lambda: running(marker))
        guests = open(f"/proc/{child.pid}/task/{child.pid}/children").read().split()
        child.stdin.close() if ending == "exit" else child.send_signal(signal.Signals[ending])
        child.wait(15)
    if ending == "SIGKILL":
        wait_until(lambda: not running(marker))
    equal(running(marker), [])

    def ended(pid):
        with contextlib.suppress(OSError):
            return "State:\tZ" in open(f"/proc/{pid}/status").read()
        return True

    wait_until(lambda: all(map(ended, guests)))
    if ending == "SIGKILL":
        output("true")
    equal(glob.glob(f"{own_cgroup()}/cordon-{child.pid}-*"), [])
    equal((os.listdir(), os.listdir(os.environ["TMPDIR"])), ([], []))
    assert os.getcwd() not in open("/proc/self/mountinfo").read().replace(mounts, "")


@test
def the_process_backend_clears_up_after_a_kill():
    marker = f"300.{os.getpid()}"
    flags = ["--backend", "process", "--unconfined"]
    deep = 'python3 -c \'import os; [(os.mkdir("d"), os.chdir("d"), os.chmod("..", 0)) for _ in range(3000)]\''
    with subprocess.Popen([CORDON, "run", *flags, "sh", "-c", f"mkdir a; (cd a; {deep}); sleep {marker}"]) as child:
        wait_until(lambda: running(marker))
        child.kill()
    wait_until(lambda: not running(marker))
    assert glob.glob(os.environ["TMPDIR"] + "/*/*")
    output("true", *flags)
    equal(glob.glob(os.environ["TMPDIR"] + "/*/*"), [])


main()
