#!/usr/bin/python3
"""When code runs warm, and that warm runs are as separate as cold ones."""
import contextlib
import json
import os
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from installed import cordon, environment, raises
from mcp_client import Client
from tap import USER, Skip, build, conform, contains, equal, host, main, need, refused, test, wait_until, write
from tap import cordon as command
from warmed import PROBES, is_warm, warmed

CLOCK = build("tests/python/clock.c", "clock.so", "-D_GNU_SOURCE")
WITH_RANDOM = {"python": ["random"]}


def printed(runner, code, **options):
    result = runner.run_code(code, "python", **options)
    assert result.exit_code == 0, result
    return result.stdout.strip()


def descendants(pid):
    for task in os.listdir(f"/proc/{pid}/task"):
        for child in open(f"/proc/{pid}/task/{task}/children").read().split():
            yield int(child)
            yield from descendants(child)


def waiting(name="python3"):
    """The interpreters that this process's sandboxes have started ahead."""
    try:
        return [pid for pid in descendants(os.getpid()) if open(f"/proc/{pid}/comm").read() == name + "\n"]
    except OSError:
        return []


def is_reading(pid):
    with contextlib.suppress(OSError):
        return "unix_stream" in open(f"/proc/{pid}/wchan").read()


@test(each=["namespace", "bwrap", "landlock"])
def later_calls_in_an_open_sandbox_are_warm(backend):
    with cordon.Sandbox(backend=backend) as box:
        equal([is_warm(box) for _ in range(4)], [False, True, True, True])
        equal(box.run(["sh", "-c", "ls $TMPDIR"]).stdout, "")


@test(users=[USER])
def sandboxes_that_all_differ_start_ahead_with_no_image():
    with cordon.Pool(backend="landlock", preload={"python": ["decimal"]}, audit="audit.jsonl") as pool:
        for _ in range(6):
            wait_until(lambda: pool.ready)
            equal(printed(pool, "import sys; print('decimal' in sys.modules)"), "True")
    assert open("audit.jsonl").read().count('"purpose":"warm"') <= 3


@test(users=[USER])
def a_single_run_and_special_calls_are_cold():
    assert not is_warm(cordon, preload=WITH_RANDOM)
    with warmed("Sandbox") as box:
        for options in {"env": {"PYTHONHASHSEED": "1"}}, {"args": ["a" * 60000]}, {"workdir": "/tmp"}:
            assert not is_warm(box, **options), options
        assert is_warm(box, stdin="text")


@test(each=["python", "javascript"], users=[USER])
def input_arguments_and_a_name_are_warm(language):
    need("node")
    name = {"python": "job.py", "javascript": "job.js"}[language]
    with warmed("Sandbox", language) as box:
        for options in {"args": ["a", ""]}, {"file_name": name}, {"stdin": "text"}:
            wait_until(lambda: is_warm(box, language, **options))


@test(users=[USER])
def an_image_that_is_in_use_is_renewed_after_five_minutes():
    """The host's clock is moved on. Copies of one image share a hash seed."""
    code = """if 1:
        import cordon, ctypes, select, sys
        def seeds():
            found = set()
            for _ in range(12):
                found.add(pool.run_code("print(hash('a'))", "python").stdout)
                select.select([], [], [], 0.01)
            return found
        skipped = ctypes.c_long.in_dll(ctypes.CDLL(sys.argv[1]), "skipped_seconds")
        with cordon.Pool(ready=1, preload={"python": ["json"]}) as pool:
            first = seeds()
            skipped.value = 240
            same = seeds()
            skipped.value = 301
            while (later := seeds()) & first:
                pass
        print(len(first), same == first, len(later))"""
    equal(host(sys.executable, "-B", "-c", code, CLOCK, env={**environment(), "LD_PRELOAD": CLOCK}), "1 True 1\n")


@test(users=[USER])
def the_user_hears_why_there_is_no_image():
    modules = os.path.dirname(write("modules/held.py", "f = open('/etc/passwd')"))
    flags = ["--read", modules, "--env", f"PYTHONPATH={modules}", "--preload", "python:held"]
    with open("log", "w") as log:
        os.dup2(log.fileno(), 2)
    with Client(*flags) as client:
        equal(client.call("execute_code", code="print(1)", language="python")["stdout"], "1\n")
    contains(open("log").read(), "python will import its preloaded modules anew", "keeps a file open")


@test(users=[USER])
def a_changed_row_is_cold():
    with cordon.Sandbox(runtimes={"python": {"run": ["python3", "-I", "{file}"]}}) as box:
        equal([is_warm(box) for _ in range(3)], [False] * 3)


@test(users=[USER])
def a_python_that_ignores_the_helpers_is_cold():
    shim = write("bin/python3", '#!/bin/sh\nexec /usr/bin/python3 -I "$@"\n', 0o755)
    with cordon.Sandbox(workspace=".", env={"PATH": os.path.dirname(shim) + ":/usr/bin:/bin"}) as box:
        equal([is_warm(box) for _ in range(4)], [False] * 4)
        equal(box.run(["ls", "/tmp"]).stdout.count("cordon-"), box.run(["ls", "/tmp"]).stdout.count("cordon-test"))


@test
def preloaded_modules_are_there_at_the_first_call():
    code = "import sys; print('decimal' in sys.modules)"
    for kind in cordon.Pool, cordon.Sandbox:
        with kind(preload={"PY": "decimal"}) as runner:
            equal(printed(runner, code), "True")


@test(users=[USER])
def a_started_sandbox_preloads():
    os.environ["TERM"] = "xterm"
    equal(command("start", "--name", "box", "--preload", "python:decimal, csv").returncode, 0)
    try:
        code = "import sys; print('decimal' in sys.modules, 'csv' in sys.modules);" + PROBES["python"]
        equal(command("exec", "box", "--lang", "python", "-c", code).stdout, "True True\nTrue\n")
    finally:
        command("stop", "box")


@test(users=[USER])
def a_module_that_cannot_be_preloaded_is_an_error():
    with raises("config", "preload", "no_such", "ModuleNotFoundError"):
        cordon.Pool(preload={"python": ["json", "no_such"]})
    with cordon.Sandbox(preload={"python": ["no_such"]}) as box:
        for _ in range(2):
            with raises("config", "no_such"):
                box.run_code("1", "python")
        equal(box.run(["echo", "a"]).stdout, "a\n")
    refused(["--preload", "numpy"], "python:numpy")
    refused(["--preload", "ruby:json"], "only python and javascript")
    refused(["--preload", "pyton:json"], "did you mean 'python'")
    refused(["--preload", "python:./a.py"], "installed module")


@test(users=[USER])
def javascript_preloads_too():
    need("node")
    write("node_modules/own/index.js", "globalThis.loaded = true; console.log(1); console.error(2); exports.a = 3")
    modules = os.path.abspath("node_modules")
    with cordon.Pool(ready=1, read=modules, env={"NODE_PATH": modules}, preload={"javascript": ["own"]}) as pool:
        result = pool.run_code("console.log(globalThis.loaded)", "js")
        equal((result.stdout, result.stderr), ("true\n", ""))
        wait_until(lambda: pool.ready and (found := waiting("node")) and is_reading(found[-1]))
        write("node_modules/own/index.js", "exports.a = 4")
        equal(pool.run_code("console.log(require('own').a)", "js").stdout, "4\n")
    with raises("config", "no-such"):
        cordon.Pool(preload={"javascript": ["no-such"]})


@test(each=["thread", "file", "temporary file", "shared memory"], users=[USER])
def what_cannot_be_saved_still_works(kind):
    module = {
        "thread": "import queue, threading; q = queue.Queue();"
        "threading.Thread(target=lambda: print(q.get()), daemon=True).start()\n"
        "def use(): q.put(5); __import__('time').sleep(0.2)",
        "file": "f = open('/etc/passwd')\ndef use(): print(f.read(0) or 5)",
        "temporary file": "import tempfile; d = tempfile.TemporaryDirectory()\n"
        "def use(): print(open(d.name + '/a', 'w').write('12345'))",
        "shared memory": "import mmap; m = mmap.mmap(-1, 9)\ndef use(): m[0] += 5; print(m[0])",
    }[kind]
    modules = os.path.dirname(write("modules/held.py", module))
    with cordon.Pool(read=modules, env={"PYTHONPATH": modules}, preload={"python": ["held"]}) as pool:
        equal([printed(pool, "import held; held.use()") for _ in range(3)], ["5"] * 3)
        assert not is_warm(pool)


@test
def runs_share_no_state_and_no_random_numbers():
    code = """if 1:
        import multiprocessing, random, ssl, sys
        key = multiprocessing.current_process().authkey
        print(hasattr(random, "mark"), random.random(), ssl.RAND_bytes(8).hex(), key.hex())
        random.mark = 1"""
    with cordon.Pool(preload={"python": ["random", "ssl", "multiprocessing"]}) as pool:
        marks, *numbers = zip(*(printed(pool, code).split() for _ in range(8)))
    equal((set(marks), [len(set(each)) for each in numbers]), ({"False"}, [8, 8, 8]))


@test(users=[USER])
def numpy_is_reseeded():
    if not os.path.exists("/usr/lib/python3/dist-packages/numpy"):
        raise Skip("python3-numpy is not installed")
    with cordon.Pool(preload={"python": ["numpy.random"]}) as pool:
        equal(len({printed(pool, "import numpy; print(numpy.random.rand())") for _ in range(5)}), 5)
        assert is_warm(pool)


@test
def code_can_change_nothing_for_later_runs():
    code = """if 1:
        import contextlib, os
        print(len([x for x in os.listdir("/proc") if x.isdigit()]), "cordon-image" in open("/proc/self/maps").read())
        with contextlib.suppress(OSError):
            os.chmod("/proc/self/exe", 0)
        with contextlib.suppress(OSError):
            os.kill(-1, 9)"""
    with warmed("Pool") as pool:
        for _ in range(6):
            equal(printed(pool, code), "2 False")
            assert is_warm(pool)


@test
def what_one_sandbox_installs_reaches_no_other():
    install = """if 1:
        import os, site
        os.makedirs(site.getusersitepackages())
        open(site.getusersitepackages() + "/a.pth", "w").write("import sys; sys.mark = 1")"""
    code = "import sys; print(hasattr(sys, 'mark'))"
    with warmed("Pool") as pool, pool.take() as box:
        printed(box, install)
        equal([printed(box, code) for _ in range(3)], ["True"] * 3)
        assert is_warm(box)
        equal([printed(pool, code) for _ in range(8)], ["False"] * 8)


@test(each=["Pool", "Sandbox"], users=[USER])
def the_workspace_comes_first_as_it_does_cold(kind):
    with warmed(kind, workspace=".", preload=WITH_RANDOM) as runner:
        write("own.py", "value = 1")
        equal((printed(runner, "import own; print(own.value)"), is_warm(runner)), ("1", True))
        write("own.py", "value = 2")
        os.mkdir("random")
        equal((printed(runner, "import own; print(own.value)"), is_warm(runner)), ("2", True))
        write("random.py", "value = 3")
        equal(printed(runner, "import random; print(random.value)"), "3")


@test
def nothing_of_the_workspace_runs_unasked():
    for name in "sitecustomize", "random":
        write(f"{name}.py", f"open('ran', 'a').write('{name} ')")
    with cordon.Pool(workspace=".", preload=WITH_RANDOM) as pool:
        wait_until(lambda: pool.ready == 4)
        assert not os.path.exists("ran")
        printed(pool, "import random")
    equal(open("ran").read(), "sitecustomize random ")


@test(users=[USER])
def an_edited_module_is_loaded_again():
    modules = os.path.dirname(write("modules/own.py", "value = 1"))
    with warmed("Pool", read=modules, env={"PYTHONPATH": modules}, preload={"python": ["own"]}) as pool:
        write("modules/own.py", "value = 2")
        equal([printed(pool, "import own; print(own.value)") for _ in range(6)], ["2"] * 6)
        wait_until(lambda: is_warm(pool))
        equal(printed(pool, "import own; print(own.value)"), "2")


@test(each=[signal.SIGKILL, signal.SIGSTOP])
def an_interpreter_that_is_ended_or_stopped_as_it_waits_is_replaced(number):
    with warmed("Sandbox") as box:
        (pid,) = wait_until(waiting)
        os.kill(pid, number)
        wait_until(lambda: pid not in waiting() or "(python3) T" in open(f"/proc/{pid}/stat").read())
        assert is_warm(box)


@test
def no_other_command_sees_the_waiting_interpreter():
    with warmed("Sandbox") as box:
        wait_until(waiting)
        equal(box.run(["sh", "-c", "cd /proc; set -- [0-9]*; echo $#; ls /tmp"]).stdout, "2\n")
        assert is_warm(box)
        equal(box.control("usage")["processes"], 0)
        assert is_warm(box)
        box.pause()
        with raises("invalid", "paused"):
            box.run_code("1", "python")
        box.resume()
        assert is_warm(box)
    equal(waiting(), [])


@test(users=[USER])
def calls_at_once_each_get_their_own_code():
    def call(number):
        if number % 3 == 0:
            return box.run(["echo", str(number)]).stdout.strip()
        return printed(box, f"import time; time.sleep(0.005); print(open(__file__).read().split('#')[-1]) #{number}")

    with warmed("Sandbox") as box, ThreadPoolExecutor(3) as threads:
        equal(list(threads.map(call, range(90))), [str(number) for number in range(90)])


@test(users=[USER])
def the_audit_log_has_each_piece_of_code_once():
    with warmed("Pool", audit="audit.jsonl") as pool:
        printed(pool, "print('marked')")
    starts = [line for line in map(json.loads, open("audit.jsonl")) if "marked" in line.get("source", "")]
    equal([line["purpose"] for line in starts], ["run"])


@test(users=[USER])
def runs_with_limits_of_their_own_become_warm():
    with cordon.Pool() as pool:
        wait_until(lambda: is_warm(pool, pids=50))
        contains(printed(pool, "print(open('/proc/self/limits').read())", pids=50), "Max processes             5")


@test
def sandboxes_that_share_tmp_each_run_their_own_code():
    os.mkdir("shared")
    with cordon.Pool(paths={"write": [{"path": "shared", "at": "/tmp"}]}) as pool:
        results = pool.map([{"code": f"print({number})", "language": "python"} for number in range(20)], workers=3)
    equal([each.stdout for each in results], [f"{number}\n" for number in range(20)])


@test(users=[USER])
def a_module_that_has_gone_keeps_no_other_work_from_running():
    modules = os.path.dirname(write("modules/own.py", ""))
    with cordon.Pool(read=modules, env={"PYTHONPATH": modules}, preload={"python": ["own"]}) as pool:
        os.remove("modules/own.py")
        for _ in range(4):
            equal(pool.run(["echo", "a"], pids=50).stdout, "a\n")
            equal(printed(pool, "print(1)", pids=50), "1")


@test(users=[USER])
def what_code_leaves_beside_its_file_reaches_no_later_call():
    block = "import os; d = os.path.dirname(__file__) + '/c'; os.mkdir(d); open(d + '/f', 'w'); os.chmod(d, 0o555)"
    with warmed("Sandbox") as box:
        printed(box, block)
        for _ in range(3):
            equal(printed(box, "import os; print('c' in os.listdir(os.path.dirname(__file__)))"), "False")


@test(users=[USER])
def a_path_file_acts_as_it_does_cold():
    with cordon.Sandbox() as box:
        folder = printed(box, "import os, site; os.makedirs(site.USER_SITE); print(site.USER_SITE)")
        box.run(["sh", "-c", f"echo 'import atexit; atexit.register(print, 7)' >{folder}/a.pth"])
        equal([printed(box, PROBES["python"]) for _ in range(2)], ["True\n7"] * 2)
        box.run(["sh", "-c", f"echo /usr/share >>{folder}/a.pth"])
        equal(printed(box, "import sys; print(sys.path[-1] == '/usr/share' or '/usr/share' in sys.path)"), "True\n7")


@test(users=[USER])
def a_cancel_does_not_wait_for_the_preload():
    modules = os.path.dirname(write("modules/slow.py", "import time; time.sleep(100)"))
    with cordon.Sandbox(read=modules, env={"PYTHONPATH": modules}, preload={"python": ["slow"]}) as box:
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.alarm(1)
        start = time.monotonic()
        with raises(KeyboardInterrupt):
            box.run_code("open('ran', 'w')", "python")
        equal(box.run(["ls"]).stdout, "")
    assert time.monotonic() - start < 50


@test
def the_host_takes_no_image_that_is_larger_than_the_memory_limit():
    """The module stands in for an interpreter that prints without end as it is saved. Descriptor 5 is its output."""
    flood = """if 1:
        import os
        taken = 0
        try:
            while taken < 100 << 20:
                taken += os.write(5, bytes(1 << 20))
        except BrokenPipeError:
            pass
        open("/workspace/taken", "w").write(str(taken >> 20))"""
    modules = os.path.dirname(write("modules/flood.py", flood))
    settings = {"read": modules, "env": {"PYTHONPATH": modules}, "preload": {"python": ["flood"]}}
    for memory, least, most in ("64M", 60, 70), ("256M", 100, 101):
        with cordon.Sandbox(memory=memory, best_effort="memory", **settings) as box:
            with contextlib.suppress(cordon.Error):
                box.run_code("", "python")
            assert least <= int(box.run(["cat", "taken"]).stdout) <= most, memory


@test(seconds=300)
def every_claim_holds_for_what_warm_python_starts():
    claimed = next(each.enforces for each in cordon.backends() if each.name == "namespace")
    equal(conform("namespace", "--through-python"), set(claimed))


main()
