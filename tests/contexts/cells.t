#!/usr/bin/python3
"""Contexts, through the Python package: state, results, errors, limits, and what guards other code."""
import asyncio
import base64
import json
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.insert(0, os.path.dirname(os.path.realpath(__file__)) + "/../python")
from installed import cordon, raises

from cordon import aio
from mcp_client import is_running, long_sleep
from tap import USER, build, contains, equal, host, main, need, test, wait_until, write

CENSOR = build("tests/contexts/censor.c", "censor.so")
POLITE = build("examples/plugins/polite.c", "polite.so")
once = test(users=[USER])

SET = {"python": "x = 42", "javascript": "let x = 42", "bash": "x=42"}
PRINT = {"python": "print(x)", "javascript": "console.log(x)", "bash": "echo ${x:?}"}
SPIN = {"python": "while True: pass", "javascript": "while (true);", "bash": "while :; do :; done"}


def cell(box, code, language="python", **options):
    return box.run_code(code, language, **{"context": language, **options})


def value(box, code, language="python", **options):
    done = cell(box, code, language, **options)
    assert done.ok, done
    return done.results[-1]["text"]


def denied(result):
    return {each.target: each.reason for each in result.denied}


def with_state(language, **config):
    need({"python": "python3", "javascript": "node"}.get(language, language))
    box = cordon.Sandbox(**config)
    assert cell(box, SET[language], language).ok
    return box


@test(each=SET)
def state_lasts_in_one_context_alone(language):
    with with_state(language) as box:
        done = cell(box, PRINT[language], language)
        equal((done.stdout, done.context, done.language, done.results), ("42\n", language, language, []))
        equal(box.run_code(PRINT[language], context=language).stdout, "42\n")
        assert not cell(box, PRINT[language], language, context="other").ok
        assert not box.run_code(PRINT[language], language).ok


@test(each=["bwrap", "landlock", "process"], users=[USER])
def it_works_over(backend):
    need("bwrap")
    with with_state("python", backend=backend, unconfined=backend == "process") as box:
        equal(cell(box, SPIN["python"], timeout=0.2).outcome, "timeout")
        equal(value(box, "x"), "42")


@once
def results_have_their_formats_and_their_order():
    rich = "class Rich:\n  def _repr_html_(self): return '<b>é\\0</b>'\n  def __repr__(self): return 'rich'\n"
    with cordon.Sandbox() as box:
        done = cell(box, rich + "display(Rich())\n{'a': [1, float('nan')]}")
        first = {"text": "rich", "html": "<b>é\0</b>", "last_value": False}
        equal(done.results, [first, {"text": "{'a': [1, nan]}", "json": {"a": [1, None]}, "last_value": True}])
        equal(cell(box, "({a: 1})", "js").results, [{"text": "{ a: 1 }", "json": {"a": 1}, "last_value": True}])
        assert "results" not in box.run_code("1", "python").to_dict()


@test
def pandas_and_matplotlib_show_tables_and_charts():
    need("/usr/lib/python3/dist-packages/matplotlib", "/usr/lib/python3/dist-packages/pandas")
    with cordon.Sandbox(env={"PATH": "/usr/bin:/bin"}) as box:
        (table,) = cell(box, "import pandas\ndf = pandas.DataFrame({'a': [1, 2]})\ndf", timeout=100).results
        equal((table["data"], "<table" in table["html"]), ({"a": [1, 2]}, True))
        chart = cell(box, "df.plot()", timeout=100).results[-1]
        equal(base64.b64decode(chart["png"])[:4], b"\x89PNG")
        failed = cell(box, "df.plot(); 1 / 0")
        equal((failed.exit_code, ["png" in each for each in failed.results]), (1, [True]))
        (large,) = cell(box, "pandas.DataFrame({'a': range(3000000)})").results
        equal(("3000000 rows" in large["text"], "data" in large), (True, False))


@once
def an_error_is_a_status_and_a_traceback_and_keeps_the_state():
    with with_state("python") as box:
        done = cell(box, "import sys\nprint('first', file=sys.stderr)\n1 / 0")
        equal((done.exit_code, done.outcome, done.state_lost), (1, "exited", False))
        assert done.stderr.startswith('first\nTraceback (most recent call last):\n  File "<cell 2>", line 3'), done
        assert done.stderr.endswith("ZeroDivisionError: division by zero\n"), done
        for code, status, said in ("sys.exit(3)", 3, ""), ("sys.exit()", 0, ""), ("sys.exit('no')", 1, "no\n"):
            done = cell(box, code)
            equal((done.exit_code, done.stderr), (status, said))
        equal((cell(box, b"'\xff'").exit_code, value(box, "x")), (1, "42"))
        thrown = cell(box, "null.x", "javascript")
        equal((thrown.exit_code, thrown.stderr[:9]), (1, "TypeError"))
        equal(cell(box, "(exit 7)", "bash").exit_code, 7)


@once
def the_shells_own_settings_do_not_disturb_its_context():
    with with_state("bash") as box:
        for code in "break", "continue", "set -ux":
            equal(cell(box, code, "bash", timeout=5).stderr, "")
        done = cell(box, "echo $x\nno-such-program", "bash")
        equal((done.stdout, done.exit_code, "\x1e" in done.stderr), ("42\n", 127, False))
        contains(done.stderr, "+ echo 42", "line 2: no-such-program")


@test(each=SET, users=[USER])
def code_from_an_editor_runs(language):
    with with_state(language) as box:
        equal(cell(box, f"\ufeff{PRINT[language]}\r\n\r\n{PRINT[language]}\r\n", language).stdout, "42\n42\n")


@test(each=SET)
def a_timeout_or_a_cancel_interrupts_and_keeps_the_state(language):
    with with_state(language) as box:
        done = cell(box, SPIN[language], language, timeout=0.2)
        equal((done.outcome, done.exit_code, done.state_lost, list(denied(done))), ("timeout", 124, False, ["timeout"]))
        for end, status in ("cancel", 137), ("terminate", 143):
            code = f"{PRINT[language]}\n{SPIN[language]}"
            with box.start(code=code, context=language, stdout=cordon.PIPE) as running:
                equal(running.stdout.readline(), b"42\n")
                time.sleep(0.05)
                running.cancel() if end == "cancel" else running.send_signal(signal.SIGTERM)
                equal((running.wait().exit_code, running.wait().state_lost), (status, False))
        equal(cell(box, PRINT[language], language).stdout, "42\n")


STUBBORN = {
    "a handler": ("python", "import os, signal\nsignal.signal(2, signal.SIG_IGN)\nos.system('sleep SECONDS')"),
    "a thread": (
        "python",
        "import threading, time\nthreading.Thread(target=time.sleep, args=[SECONDS]).start()\ntime.sleep(99)",
    ),
    "a child": (
        "python",
        "import subprocess, time\nsubprocess.Popen(['sleep', 'SECONDS'], start_new_session=True)\ntime.sleep(99)",
    ),
    "an await": ("javascript", "for (;;) await new Promise((resolve) => setTimeout(resolve, 10))"),
    "a timer": ("javascript", "setInterval(() => {}, 10); while (true);"),
    "a job": ("bash", "sleep SECONDS & wait"),
}


@test(each=STUBBORN, users=[USER])
def what_an_interrupt_cannot_stop_ends_with_the_interpreter(case):
    language, code = STUBBORN[case]
    seconds = long_sleep()
    with with_state(language) as box:
        done = cell(box, code.replace("SECONDS", seconds), language, timeout=0.5)
        equal((done.outcome, done.state_lost, is_running(seconds)), ("timeout", True, False))
        contains(denied(done)["context"], "was lost", "would not stop")
        equal(box.control("usage")["processes"], 0)
        assert not cell(box, PRINT[language], language).ok


@once
def an_interrupted_await_does_not_go_on_in_a_later_cell():
    with with_state("python") as box:
        done = cell(box, "import asyncio\nawait asyncio.sleep(0.4)\nx = 0", timeout=0.3)
        equal((done.outcome, value(box, "import asyncio\nawait asyncio.sleep(0.5)\nx")), ("timeout", "42"))


@once
def a_sink_that_blocks_does_not_let_a_cell_run_on():
    flood = "import signal, threading\nsignal.signal(2, signal.SIG_IGN)\nwhile True: print('a' * 1000)"
    with with_state("python") as box:

        def block(_):
            wait_until(lambda: not box.contexts()[0].running)

        done = cell(box, flood, timeout=0.2, stdout=block)
        equal((done.outcome, done.state_lost), ("timeout", True))
        reader, writer = os.pipe()
        with open(reader), open(writer, "w") as unread:
            done = cell(box, "while True: print('a' * 1000)", timeout=0.5, stdout=unread)
        equal((done.outcome, done.state_lost), ("timeout", False))


@once
def a_lost_interpreter_is_reported_and_replaced():
    with with_state("python") as box:
        done = cell(box, "import os; os._exit(9)")
        equal((done.exit_code, done.state_lost), (9, True))
        equal(denied(cell(box, SET["python"])), {})
        box.control("kill")
        wait_until(lambda: not box.contexts()[0].running)
        done = cell(box, "'x' in globals()")
        equal((done.results[0]["text"], done.state_lost), ("False", False))
        contains(denied(done)["context"], "was lost", "started afresh")
    with cordon.Sandbox(env={"PATH": "/nowhere"}) as box:
        done = cell(box, "1")
        equal((done.exit_code, "python3" in done.stderr), (127, True))
        contains(denied(done)["context"], "python did not start")


@test
def limits_hold_and_are_named():
    with with_state("python", memory="128M", disk="8M", limits={"best_effort": ["memory"]}) as box:
        contains(denied(cell(box, "open('big', 'wb').write(bytes(20 << 20))")), "disk")
        done = cell(box, "a = b'x' * (900 << 20)")
        equal((done.outcome, done.state_lost), ("out_of_memory", True))
    with with_state("python", cpu_time="500ms") as box:
        done = cell(box, SPIN["python"])
        equal((done.outcome, done.state_lost), ("cpu_timeout", True))
    with with_state("python") as box, raises("invalid", "processor time"):
        cell(box, SPIN["python"], cpu_time=1)


@test
def a_cell_meets_the_limit_on_processes_as_other_code_does():
    code = "import subprocess\nall = [subprocess.Popen(['sleep', '9']) for _ in range(20)]"
    usual = cordon.run_code(code, "python", pids=16)
    with with_state("python", pids=16) as box:
        done = cell(box, code)
        contains(done.stderr, "BlockingIOError")
        equal((done.exit_code, done.denied, value(box, "x")), (1, usual.denied, "42"))


@once
def output_and_results_are_bounded():
    with with_state("python") as box:
        done = cell(box, "print('a' * 5000000, end='z')", max_output=1000)
        equal((done.truncated, len(done.stdout) <= 1000, done.stdout[-1]), (True, True, "z"))
        done = cell(box, "for n in range(500): display(n)")
        equal((len(done.results), done.truncated, list(denied(done))), (100, True, ["results"]))
        done = cell(box, "display('a' * (17 << 20)); x")
        equal(([each["text"] for each in done.results], list(denied(done))), (["42"], ["results"]))


@test(each=["python", "javascript"], users=[USER])
def a_value_with_too_many_items_keeps_its_text_and_that_is_said(language):
    lists = {"python": "[[0] * %d] * %d", "javascript": "Array(%d).fill(Array(%d).fill(0))"}[language]
    with with_state(language) as box:
        small = cell(box, lists % (300, 300), language)
        equal((len(small.results[0]["json"]), small.denied), (300, []))
        for shape in (400, 400), (1, 100001), (100001, 1):
            large = cell(box, lists % shape, language)
            equal((sorted(large.results[0]), list(denied(large))), (["last_value", "text"], ["json"]))


@test(each=SET, users=[USER])
def each_cell_has_its_own_usage(language):
    child = "python3 -c 'import time\nwhile time.process_time() < 0.3: pass'"
    busy = {
        "python": f"import os; large = b'a' * (80 << 20); os.system({child!r})",
        "javascript": f"var large = Buffer.alloc(80 << 20, 1); void require('child_process').execSync({child!r})",
        "bash": f"set -eu; IFS=:; printf -v large %80000000s; {child}",
    }
    with with_state(language) as box:
        before = cell(box, PRINT[language], language).usage
        during = cell(box, busy[language], language).usage
        after = cell(box, PRINT[language], language).usage
    assert 0 < before.peak_memory < 75 << 20 < during.peak_memory, (before, during)
    assert after.cpu_ms < 250 < during.cpu_ms, (during, after)


@test(each=["Pool", "Sandbox"])
def a_python_context_starts_with_the_preloaded_modules(kind):
    write("own.py", "value = 5")
    write("ast.py", "raise SystemError")
    with getattr(cordon, kind)(preload={"python": ["decimal"]}, inputs=["own.py", "ast.py"]) as opened:
        box = opened.take() if kind == "Pool" else opened
        with box:
            look = "import os, own, sys; 'decimal' in sys.modules, own.value, sys.argv, sys.path[0], os.listdir('/tmp')"
            equal(value(box, look), "(True, 5, ['-c'], '', [])")
            equal(box.run_code("import sys; print('decimal' in sys.modules)", "python").stdout, "True\n")
            stopped = cell(box, SPIN["python"], timeout=0.2)
            equal((stopped.outcome, "interrupt\n" in stopped.stderr, value(box, "own.value")), ("timeout", False, "5"))
            box.restart_context("python")
            equal(value(box, look), "(True, 5, ['-c'], '', [])")
    with cordon.Sandbox(preload={"python": ["no_such"]}) as box, raises("config", "no_such"):
        cell(box, "1")


@once
def output_streams_while_the_cell_runs():
    with with_state("python") as box:
        heard = []

        def hear(data):
            heard.append(data)
            box.write_file("go", "")

        done = cell(box, "import os\nprint('ready')\nwhile not os.path.exists('go'): pass", stdout=hear)
        equal((b"".join(heard), done.stdout, done.ok), (b"ready\n", "", True))


@test(each=["python", "bash"], users=[USER])
def variables_are_for_one_cell_and_the_directory_lasts(language):
    show = {"python": "import os; print(os.getcwd(), os.getenv('A', ''))", "bash": 'echo "$PWD $A"'}[language]
    with cordon.Sandbox() as box:
        equal(cell(box, show, language, env={"A": "first"}).stdout, "/workspace first\n")
        equal(cell(box, show, language, workdir="/tmp").stdout, "/tmp \n")
        equal(cell(box, show, language, env={"A": "b c"}).stdout, "/tmp b c\n")
        equal(cell(box, show, language, workdir="missing").exit_code, 1)
        box.restart_context(language)
        equal(cell(box, show, language).stdout, "/workspace \n")


@test
def changes_are_tracked_and_guards_hold():
    host("git", "init", "-q", "project")
    write("project/mine.py", "y = 7")
    with cordon.Sandbox(workspace="project") as box:
        done = cell(box, "import mine\nopen('made', 'w').write('a')", track_changes=True)
        equal([(each.path, each.change) for each in done.changes], [("made", "added")])
        done = cell(box, "open('.envrc', 'w').write('echo hello')")
        equal(([each.path for each in done.held], Path("project/.envrc").exists()), ([".envrc"], False))


@once
def each_cell_passes_the_wrappers():
    with with_state(
        "python", wrappers=[CENSOR, POLITE], audit="audit.jsonl", network={"allow": ["allowed.test"]}
    ) as box:
        with raises("denied", "the censor refuses this python"):
            cell(box, "x = 'forbidden'")
        equal(cell(box, "import os; print('text', x, os.nice(0) >= 10)").stdout, "te*t 42 True\n")
        done = cell(box, "import socket; socket.getaddrinfo('other.test', 80)")
        equal([(each.kind, each.target) for each in done.denied], [("network", "other.test")])
    lines = [json.loads(line) for line in Path("audit.jsonl").read_text().splitlines()]
    starts = [(line["context"], line["source"][:8]) for line in lines if line["event"] == "start"]
    equal(starts, [("python", source) for source in ("x = 42", "x = 'for", "import o", "import s")])
    equal([line["exit_code"] for line in lines if line["event"] == "end"], [0, 0, 1])


@once
def cells_take_turns_and_contexts_run_side_by_side():
    with with_state("python") as box, ThreadPoolExecutor(8) as threads:
        step = "import time; y = x; time.sleep(0.002); x = y + 1; x"
        equal(sorted(threads.map(lambda _: int(value(box, step)), range(40))), list(range(43, 83)))
        with box.start(code="print(); time.sleep(99)", context="python", stdout=cordon.PIPE) as busy:
            busy.stdout.readline()
            contains(denied(cell(box, "x = 0", timeout=0.1))["timeout"], "did not run")
            equal(value(box, "1", context="beside"), "1")
        equal(value(box, "x"), "82")


@once
def contexts_are_listed_restarted_removed_and_bounded():
    seconds = long_sleep()
    with with_state("python", limits={"contexts": 2}) as box:
        cell(box, f"sleep {seconds} &", "bash")
        equal(box.contexts(), [(name, name, "/workspace", True, 1) for name in ("python", "bash")])
        with raises("limit", "limits.contexts"):
            cell(box, "1", context="third")
        wait_until(lambda: is_running(seconds))
        box.remove_context("bash")
        equal((is_running(seconds), value(box, "1", context="third")), (False, "1"))
        with raises("not_found", "bash"):
            box.restart_context("bash")
        with box.start(code="print()\nwhile True: pass", context="python", stdout=cordon.PIPE) as busy:
            busy.stdout.readline()
            box.restart_context("python")
            equal((busy.wait().outcome, busy.wait().state_lost), ("cancelled", True))
        equal(value(box, "'x' in globals()"), "False")


@once
def a_paused_sandbox_runs_no_cell():
    with with_state("python") as box:
        box.pause()
        with raises("invalid", "paused"):
            cell(box, "x = 0")
        box.resume()
        equal(value(box, "x"), "42")
        box.pause()


@once
def contexts_end_with_the_sandbox_and_leave_nothing():
    def held():
        return len(os.listdir("/proc/self/fd")), len(os.listdir("/proc/self/task")) - threading.active_count()

    with_state("python").close()
    before, seconds = held(), long_sleep()
    with with_state("python") as box:
        cell(box, f"import subprocess; subprocess.Popen(['sleep', '{seconds}'])")
        assert is_running(seconds)
    assert not is_running(seconds)
    wait_until(lambda: held() == before)


@once
def what_a_context_cannot_do_is_refused():
    with with_state("python") as box:
        for part, options in [
            ("standard input", {"stdin": "a"}),
            ("terminal", {"tty": (24, 80)}),
            ("arguments", {"args": ["a"]}),
            ("name has", {"context": "a/b"}),
            ("name has", {"context": ""}),
            ("runs python", {"language": "bash", "context": "python"}),
            ("java, r or bash", {"language": "ruby"}),
        ]:
            with raises("invalid", part):
                cell(box, "1", **options)
        with raises("invalid", "not a command"):
            box.run(["true"], context="python")
        equal([each.name for each in box.contexts()], ["python"])


@once
def asyncio_has_it_too():
    async def work():
        async with aio.Sandbox() as box:
            await box.run_code("x = 42", "python", context="main")
            spinning = asyncio.create_task(box.run_code(SPIN["python"], context="main"))
            await asyncio.sleep(0.2)
            spinning.cancel()
            equal((await box.run_code("x", context="main")).results[0]["text"], "42")
            await box.remove_context("main")
            equal(await box.contexts(), [])

    asyncio.run(work())


main()
