#!/usr/bin/python3
"""What each language's kernel makes of a cell: code means what it would in a script, and values arrive unchanged."""
import os
import sys

sys.path.insert(0, os.path.dirname(os.path.realpath(__file__)) + "/../python")
from installed import cordon

from tap import USER, contains, equal, main, need, test

once = test(users=[USER])
SYSTEM_PATH = {"PATH": "/usr/bin:/bin"}


def cell(box, code, language="python", **options):
    return box.run_code(code, language, context=language, **options)


def last(box, code, language="python", **options):
    done = cell(box, code, language, **options)
    assert done.ok, done
    return done.results[-1]


@once
def numbers_keep_their_digits():
    numbers = [1234567890123456789, -(2**64) - 1, 0.1 + 0.2, 1e-7, {'"1': 2**53 + 1}]
    with cordon.Sandbox() as box:
        equal(last(box, repr(numbers))["json"], numbers)
        equal(last(box, repr({"a": numbers, "b": 10**60}))["json"], {"a": numbers, "b": 1e60})


@once
def python_commands_are_not_looked_for_in_strings():
    text = "\n!important\n%cd there\n"
    with cordon.Sandbox() as box:
        done = cell(box, f"!echo \"it's\"\ntext = '''{text}'''\nif text:\n    !echo b\nprint(text, end='')")
        equal(done.stdout, f"it's\nb\n{text}")
        contains(cell(box, "!echo a\n1 +").stderr, "line 2", "SyntaxError")


@once
def python_hides_a_value_only_for_a_real_semicolon():
    with cordon.Sandbox() as box:
        for code, count in ("5 # a;", 1), ("5; # a", 0), ("('é;'\n);\n", 0), ("1; 'éé;'", 1):
            equal((code, len(cell(box, code).results)), (code, count))


@once
def python_keeps_future_imports_and_ignores_a_mocks_formats():
    with cordon.Sandbox() as box:
        cell(box, "from __future__ import annotations")
        assert cell(box, "def f(a: Later): pass").ok
        equal(sorted(last(box, "from unittest.mock import Mock; Mock()")), ["last_value", "text"])


@once
def what_a_python_extension_prints_is_in_its_cell():
    with cordon.Sandbox() as box:
        equal(cell(box, "import ctypes; ctypes.CDLL(None).puts(b'from C');").stdout, "from C\n")


@once
def a_file_that_python_leaves_open_has_its_text():
    with cordon.Sandbox() as box:
        done = cell(box, "with open('closed', 'w') as closed: pass\nfile = open('left', 'w'); file.write('a')")
        equal((done.stderr, box.read_text("left")), ("", "a"))


@once
def an_idle_pool_of_threads_does_not_cost_the_state():
    with cordon.Sandbox() as box:
        cell(box, "import asyncio, time")
        done = cell(box, "await asyncio.to_thread(int); time.sleep(99)", timeout=0.3)
        equal((done.outcome, done.state_lost, "in interrupt" in done.stderr), ("timeout", False, False))
        busy = "await asyncio.gather(*[asyncio.to_thread(time.sleep, 99) for _ in 'ab'])"
        assert cell(box, busy, timeout=0.3).state_lost


@once
def a_child_that_makes_the_output_non_blocking_breaks_no_later_cell():
    with cordon.Sandbox() as box:
        cell(box, "import os; os.set_blocking(1, False)")
        equal(len(last(box, "print('a' * 3000000); 'a' * 3000000")["text"]), 3000002)


@test(each=["cold", "preloaded"], users=[USER])
def tables_and_figures_arrive_as_they_are(start):
    need("/usr/lib/python3/dist-packages/matplotlib", "/usr/lib/python3/dist-packages/pandas")
    preload = {"python": ["pandas", "matplotlib.pyplot"]} if start == "preloaded" else {}
    with cordon.Sandbox(env=SYSTEM_PATH, preload=preload) as box:
        equal(last(box, "import sys; 'pandas' in sys.modules")["text"], str(bool(preload)))
        cell(box, "import numpy, pandas, matplotlib.pyplot as plt", timeout=100)
        equal(last(box, "[numpy.int64(3), numpy.float32(1.5), numpy.True_, pandas.NaT]")["json"], [3, 1.5, True, None])
        done = cell(box, "pandas.DataFrame([[1, 2]], columns=['a', 'a'])")
        equal((done.stderr, "data" in done.results[0]), ("", False))
        done = cell(box, "plt.plot([1, 2]); plt.savefig('before.png'); plt.show(); plt.savefig('after.png')")
        equal((done.stderr, ["png" in each for each in done.results]), ("", [True]))
        assert box.read_file("before.png") == box.read_file("after.png")
        contains(cell(box, r"plt.title(r'$\nonsense$');").stderr, "could not be drawn", "nonsense")
        equal(cell(box, "pass").results, [])


@once
def javascript_imports_work_and_strings_that_hold_them_stay():
    need("node")
    text = "\nimport os from 'os';\nexport const later = () => import('os'), x = 42;\n"
    with cordon.Sandbox() as box:
        assert cell(box, f"import fs from 'fs'\n// import 'a'\nfs.writeFileSync('a.mjs', `{text}`)", "js").ok
        equal(box.read_text("a.mjs"), text)
        for code in "(await import('./a.mjs')).x", "import 'os'; import { x as y } from './a.mjs'\ny":
            equal(last(box, code, "js")["text"], "42")


@once
def javascript_reports_a_rejection_that_nothing_handles():
    need("node")
    with cordon.Sandbox() as box:
        done = cell(box, "async function main() { null.x }; main(); 1", "js")
        equal((done.exit_code, "TypeError" in done.stderr), (1, True))
        assert cell(box, "1", "js").ok
        assert "Uncaught" not in cell(box, "while (true);", "js", timeout=0.2).stderr


@once
def javascript_may_replace_what_the_kernel_uses():
    need("node")
    with cordon.Sandbox() as box:
        assert cell(box, "const Buffer = 42; process.stdout.write = () => true", "js", timeout=5).ok
        equal(last(box, "Buffer", "js")["text"], "42")


NESTED = {
    "a function": "inner() { sleep 99; echo on; }; outer() { inner; echo on; }; outer; echo on",
    "a loop": "f() { while :; do sleep 99; done; }; for _ in 1 2; do f || echo on; done",
    "a sourced file": "echo 'sleep 99' >file; . ./file\necho on",
    "set -e": "set -e; sleep 99; echo on",
}


@test(each=NESTED, users=[USER])
def an_interrupted_bash_cell_does_not_go_on_after(case):
    with cordon.Sandbox() as box:
        cell(box, "x=42; show() { echo $x; }", "bash")
        done = cell(box, NESTED[case], "bash", timeout=0.3)
        equal((done.outcome, done.stdout, done.stderr, done.state_lost), ("timeout", "", "", False))
        equal(cell(box, "show", "bash").stdout, "42\n")
        equal(cell(box, "false", "bash").state_lost, case == "set -e")


@once
def bash_runs_a_cell_whatever_its_variables_and_functions_are_called():
    with cordon.Sandbox() as box:
        done = cell(box, "printf() { :; }; echo $A", "bash", env={"a.b": "1", "A": "2"}, timeout=5)
        equal((done.exit_code, done.stdout), (0, "2\n"))


main()
