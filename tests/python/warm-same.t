#!/usr/bin/python3
"""Warm code gives what cold code gives."""
import importlib.util
import os
import random
import re

from installed import cordon
from projects import CURRENT
from tap import ROOT, USER, Skip, contains, equal, host, main, need, test, wait_until, write
from warmed import PROBES, is_warm, warmed

PYTHON = {
    "traceback": "def f():\n    1 / 0\nf()",
    "syntax error": "print('a'\nx = = 1",
    "stack": "import sys, traceback; traceback.print_stack(); print(sys._getframe().f_back)",
    "recursion": "def f(n):\n    try: return f(n + 1)\n    except RecursionError: return n\nprint(f(0))",
    "deep C stack": "import sys; sys.setrecursionlimit(10**5); a = []\n"
    "for _ in range(15000): a = [a]\nprint(len(repr(a)))",
    "exit code": "import sys; sys.exit(7)",
    "exit text": "raise SystemExit('why')",
    "failed test": "import unittest\nclass T(unittest.TestCase):\n    def test(self): self.fail()\n"
    "unittest.main(testRunner=unittest.TextTestRunner(open('/dev/null', 'w')))",
    "subinterpreter": "import os\nfrom concurrent import interpreters\n"
    "interpreters.create().exec('print(5)'); print(os.environ['PYTHONPATH'])",
    "interrupt": "import os, signal, time; os.kill(os.getpid(), signal.SIGINT); time.sleep(5)",
    "signal": "import os; os.kill(os.getpid(), 15)",
    "dispositions": "print([x for x in open('/proc/self/status')"
    " if x.startswith(('Sig', 'Name', 'Cap', 'Sec', 'NoNew')) and not x.startswith('SigQ')])",
    "alarm": "import signal; signal.signal(14, lambda *_: print('rang')); signal.setitimer(0, 0.01); signal.pause()",
    "atexit": "import atexit; atexit.register(print, 'b'); atexit.register(print, 'a'); atexit.register(lambda: 1 / 0)",
    "thread": "import threading, time; threading.Thread(target=lambda: (time.sleep(0.05), print('late'))).start()",
    "thread id": "import os, signal, threading; print(threading.get_native_id() == os.getpid());"
    "signal.signal(10, lambda *_: print('got')); signal.pthread_kill(threading.get_ident(), 10)",
    "finalizer": "class A:\n    def __del__(self): print('gone')\na = A(); a.me = a",
    "finalizer in a module": "import os\nclass A:\n    def __del__(self, w=os.write): w(1, b'gone')\nos.a = A()",
    "generator": "def g():\n    try: yield\n    finally: print('closed')\nit = g(); next(it)",
    "weak reference": "import weakref\nclass A: pass\na = A(); r = weakref.ref(a, lambda _: print('gone'))",
    "partial callback": "import functools, weakref\nclass A: pass\n"
    "a = A(); r = weakref.ref(a, functools.partial(print, 'gone'))",
    "unflushed file": "import os; os.kept = open('/dev/stdout', 'w'); os.kept.write('late')",
    "replaced output": "import io, sys; sys.stdout = io.TextIOWrapper(sys.stdout.detach()); print('a')",
    "closed output": "import os, sys; sys.stdout = open(1, 'w', closefd=False); print('a'); sys.stdout.close()",
    "C output": "import ctypes; ctypes.CDLL(None).printf(b'from C')",
    "main": "import sys; print(sorted(globals()), __name__, __file__, __spec__, sys.argv, sys.orig_argv, sys.flags)",
    "search path": "import sys; print(sys.path, len(sys.meta_path), sys.executable, sys.getrecursionlimit())",
    "environment": "import os; print(sorted(os.environ.items()), os.getcwd(), os.umask(0), os.getuid(), os.getppid())",
    "command line": "print(open('/proc/self/cmdline').read())",
    "descriptors": "import os; print(sorted(os.listdir('/proc/self/fd')), os.getsid(0) == os.getpid())",
    "processes": "import os; print(len([x for x in os.listdir('/proc') if x.isdigit()]), len(os.listdir('/tmp')))",
    "limits": "print([x for x in open('/proc/self/limits') if 'locks' not in x])",
    "streams": "import sys\nfor s in sys.stdin, sys.stdout, sys.stderr:\n"
    "    print(s, s.seekable(), s.errors, s.line_buffering, s.write_through)",
    "input": "import sys; print(repr(sys.stdin.read()))",
    "input by name": "import os; print(open('/dev/stdin').read(), oct(os.fstat(0).st_mode))",
    "unread input": "print(1)",
    "own name": "import os, random; print(hasattr(random, 'seed'), os.path.basename(__file__))",
    "source": "import inspect\ndef f(): 'é'\nprint(inspect.getsource(f), open(__file__).read())",
    "warning": "import warnings; warnings.warn('old', DeprecationWarning)",
    "children": "import multiprocessing as m\ndef f(x): return x * x\nif __name__ == '__main__':\n"
    "    for way in 'fork', 'spawn':\n        with m.get_context(way).Pool(2) as p: print(p.map(f, [2, 3]))",
    "fork": "import os, random\nif not os.fork(): print('child')\nelse: print(os.wait()[1])",
    "clock": "import os, time; print(time.time() > 1e9, time.process_time() < 5, time.tzname, os.sched_getaffinity(0))",
    "memory": "a = [bytes(300) for _ in range(10**5)]; b = bytearray()\n"
    "for x in a: b += x\ndel a; print(len(b), any(b))",
    "new library": "import sqlite3, ssl, decimal; print(sqlite3.connect(':memory:').execute('select 2').fetchall())",
    "mounts": "print(sorted(x.split()[4:6] for x in open('/proc/self/mountinfo')))",
    "network": "import socket; print(socket.if_nameindex(), socket.gethostname()); socket.socket(socket.AF_PACKET)",
    "host's files": "import os; print(os.listdir('/home')); open('/etc/new', 'w')",
    "refused calls": "import ctypes; c = ctypes.CDLL(None);"
    "print(c.unshare(0x10000000), c.setns(0, 0), c.chroot(b'/'))",
    "empty": "",
}
JAVASCRIPT = {
    "error": "function f() { throw new Error('no') }\nf()",
    "syntax error": "let = = 1",
    "exit code": "process.exitCode = 7; process.on('exit', () => console.log('bye'))",
    "module": "import fs from 'node:fs'; console.log(await Promise.resolve(import.meta.url))",
    "main": "console.log(require.main === module, process.argv, process.execArgv, __filename, process.env)",
    "timers": "setTimeout(() => console.log(3)); Promise.resolve().then(() => console.log(2)); console.log(1)",
    "input": "console.log(require('fs').readFileSync(0, 'utf8'))",
    "input by name": "console.log(require('fs').readFileSync('/dev/stdin', 'utf8'), require('fs').fstatSync(0).mode)",
    "unread input": "console.log(1)",
    "signal": "process.kill(process.pid, 'SIGTERM'); setTimeout(() => {}, 5000)",
    "child": "if (process.send) process.send('hi');"
    "else require('child_process').fork(__filename).on('message', console.log)",
    "package": "console.log(require('own'))",
}
RUBY = {
    "error": "def f = raise('no')\nf",
    "syntax error": "puts 1\nx = = 1",
    "hint": "[1].frist",
    "exit code": "at_exit { puts 'bye' }; exit 7",
    "main": "p $0 == __FILE__, __FILE__, __dir__, ARGV, ARGV.map(&:encoding), caller, local_variables, $LOAD_PATH, ENV",
    "text": "p 'é'.encoding, 'é'.size, __ENCODING__, DATA.read\n__END__\né",
    "magic": "# coding: binary\n# frozen_string_literal: true\np 'a'.frozen?, 'é'.size",
    "options": "#!/usr/bin/ruby -w\np $VERBOSE",
    "comment": "=begin\n=end\np __LINE__",
    "input": "p $stdin.read, $.",
    "descriptors": "p Dir.children('/proc/self/fd').size, Dir.children(__dir__).sort",
    "library": "require 'json'; require 'own'; puts({ a: OWN }.to_json)",
    "child": "Process.wait(fork { puts 1 }); puts `echo 2`",
    "long": "#" + "a" * 30000 + "\np 1",
    "empty": "",
}
NAMED = {"file_name": "dir/job.SUFFIX"}
FURTHER = {
    # The second of two alike finds an interpreter that was started for it.
    "input": [{"stdin": text} for text in ("one\r\ntwo", "é" * 30000, "", "a" * 70000)],
    "input by name": [{"stdin": "a"}, {"stdin": "b"}],
    "unread input": [{"stdin": "a"}, {"stdin": "b" * 65536}],
    "main": [{"args": ["-x", "", "é b"]}, {"file_name": "é b.SUFFIX", "args": ["a"]}, {"file_name": "a.txt"}],
    "own name": [{"file_name": "random.SUFFIX"}, {"file_name": "job.SUFFIX"}],
    "error": [NAMED],
    "module": [NAMED],
    "child": [NAMED],
    "children": [NAMED],
    "source": [NAMED],
    "search path": [NAMED],
    "streams": [{"stdin": "a"}, {"tty": (24, 80)}],
    "traceback": [{"tty": (24, 80)}, NAMED],
}


def seen(result):
    def clean(text):
        return re.sub(r"cordon-[0-9a-f]{12}|0x[0-9a-f]+", "X", text)

    return result.outcome, result.exit_code, clean(result.stdout), clean(result.stderr), result.phase, result.language


def compare(kind, language, cases, **config):
    os.environ["TERM"] = "xterm"
    with cordon.Sandbox(warm=False, **config) as cold, warmed(kind, language, **config) as warm:
        for name, code in cases.items():
            for options in [{}, *FURTHER.get(name, [])]:
                if "file_name" in options:
                    suffix = {"python": "py", "javascript": "js", "ruby": "rb"}[language]
                    options = {**options, "file_name": options["file_name"].replace("SUFFIX", suffix)}
                wanted = seen(cold.run_code(code, language, **options))
                if language != "python" and kind == "Pool":
                    wait_until(lambda: warm.ready)
                equal((name, seen(warm.run_code(code, language, **options))), (name, wanted))
        wait_until(lambda: is_warm(warm, language))
        assert not is_warm(cold, language)


@test(each=["Pool", "Sandbox"])
def python_does_the_same(kind):
    compare(kind, "python", PYTHON)


@test(users=[USER])
def a_current_python_does_the_same():
    need(CURRENT / "python3")
    os.environ["PATH"] = f"{CURRENT}:{os.environ['PATH']}"
    compare("Pool", "python", PYTHON)


@test(users=[USER])
def python_does_the_same_with_modules_preloaded():
    compare("Pool", "python", PYTHON, preload={"python": ["random", "threading", "logging", "multiprocessing", "json"]})


@test(each=["Pool", "Sandbox"], users=[USER])
def javascript_does_the_same(kind):
    need("node")
    write("node_modules/own/index.js", "module.exports = 5")
    compare(kind, "javascript", JAVASCRIPT, inputs=["node_modules"])


@test(users=[USER])
def ruby_does_the_same():
    need("ruby")
    if host("ruby", "-e", "print RUBY_VERSION") >= "3.4":
        raise Skip("this Ruby parses its script before it loads its libraries")
    write("own.rb", "OWN = 5")
    compare("Sandbox", "ruby", RUBY, inputs=["own.rb"])
    with warmed("Sandbox", "ruby") as box:
        box.write_file("did_you_mean.rb", "puts 'own'")
        equal(box.run_code("", "ruby").stdout, "own\n")


@test(users=[USER])
def a_terminal_can_be_warm():
    os.environ["TERM"] = "xterm"
    with warmed("Sandbox") as box:
        equal(box.run_code(PROBES["python"], "python", tty=(24, 80)).stdout, "True\r\n")


@test(users=[USER])
def a_file_as_input_can_seek():
    code = "import sys; print(sys.stdin.readline(), sys.stdin.seekable()); sys.stdin.seek(0); print(sys.stdin.read())"
    with warmed("Pool") as pool, open(write("input", "a\nb\n")) as file:
        equal(pool.run_code(code, "python", stdin=file).stdout, "a\n True\na\nb\n\n")


@test(users=[USER])
def any_text_arrives_whole():
    generator = random.Random(19)
    with warmed("Pool") as pool:
        for size in 0, 1, 5000, 19000, 21000, 100000:
            text = "".join(generator.choice("a'\"$`%\\é€ \t") for _ in range(size))
            result = pool.run_code(f"#{text}\nimport sys; sys.stdout.write(open(__file__).readline())", "python")
            equal(result.stdout, f"#{text}\n")


@test(each=["Pool", "Sandbox"])
def limits_hold(kind):
    with warmed(kind, memory="64M", pids=8, best_effort="memory") as runner:
        slow = runner.run_code("import time; print('before'); time.sleep(20)", "python", timeout=0.3)
        equal((slow.outcome, slow.stdout), ("timeout", "before\n"))
        for _ in range(3):
            busy = runner.run_code("while True: pass", "python", cpu_time=0.2)
            equal((busy.outcome, 200 <= busy.usage.cpu_ms < 1500), ("cpu_timeout", True))
        large = runner.run_code("import time; a = b'x' * (200 << 20); time.sleep(20)", "python")
        equal(large.outcome, "out_of_memory")
        threads = "import threading, time\nfor _ in range(20): threading.Timer(0.2, int).start()"
        contains(runner.run_code(threads, "python").stderr, "can't start new thread")
        assert is_warm(runner)


@test(users=[USER])
def the_stack_limit_holds():
    with warmed("Pool", stack="1M") as pool:
        equal(pool.run_code("import resource; print(resource.getrlimit(3)[0])", "python").stdout, f"{1 << 20}\n")


@test(users=[USER], seconds=300)
def numpy_and_matplotlib_do_the_same():
    if not os.path.exists("/usr/lib/python3/dist-packages/matplotlib"):
        raise Skip("python3-matplotlib is not installed")
    cases = {
        "product": "import numpy as n; a = n.arange(250000.).reshape(500, 500); print((a @ a).sum())",
        "seeded": "import numpy as n; n.random.seed(1); print(n.random.rand())",
        "chart": "import matplotlib.pyplot as p, hashlib; p.plot([1, 2]); p.savefig('a.png');"
        "print(hashlib.md5(open('a.png', 'rb').read()).hexdigest())",
    }
    compare("Pool", "python", cases, preload={"python": ["numpy", "matplotlib.pyplot"]})


@test(users=[ROOT], seconds=300)
def cpythons_own_tests_do_the_same():
    if not importlib.util.find_spec("test.test_atexit"):
        raise Skip("Python's test suite is not installed")
    code = """if 1:
        import io, os, unittest
        report = open(os.dup(1), "w")
        for stream in 1, 2:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        done = unittest.TextTestRunner(io.StringIO()).run(unittest.defaultTestLoader.loadTestsFromName("test.test_%s"))
        failed = sorted(each.id() for each, _ in done.errors + done.failures)
        print(done.testsRun, len(done.skipped), failed, file=report)"""
    names = "atexit exceptions fileio mmap random resource traceback".split()
    compare("Pool", "python", {name: code % name for name in names}, timeout=100)


main()
