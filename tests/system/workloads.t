#!/usr/bin/python3
"""Real work gives the same output inside the default sandbox as outside."""
import os
import re
import shutil
import subprocess
import sys

sys.path.insert(0, os.path.dirname(os.path.realpath(__file__)) + "/../lib")
from tap import BUILD, CORDON, TOP, USER, contains, equal, host, main, need, test, write

TARBALL = shutil.copy(max(BUILD.glob("cordon-*.tar.gz")), TOP)
CRASH = "static int deep(int *p) { return *p; }\nint main(void) { int answer = 42; return deep(0) + answer; }\n"
PAGE = "<body><script>document.body.textContent = 'sum ' + (40 + 2)</script></body>"

# The programs needed, the files, a script, and a part of its output.
WORK = {
    "npm": (
        ["npm", "tsc"],
        {
            "lib/package.json": {"name": "lib", "version": "1.0.0", "scripts": {"install": "node make.js"}},
            "lib/make.js": "require('fs').writeFileSync('index.js', 'exports.n = 42')",
            "app/package.json": {"name": "app", "scripts": {"build": "tsc --noCheck --module commonjs main.ts"}},
            "app/main.ts": "import { n } from 'lib'; console.log(n as number)",
        },
        "cd app && npm pack -s ../lib && npm install -s --offline --no-audit ./lib-1.0.0.tgz && npm run -s build && "
        "node main.js",
        "42",
    ),
    "cargo": (
        ["cargo"],
        {"made/build.rs": "fn main() {}"},
        "cargo init -q --vcs none made && cd made && cargo test -q --offline >/dev/null && cargo run -q --offline",
        "Hello, world!",
    ),
    "go": (
        ["go"],
        {
            "go.mod": "module made\n\ngo 1.19\n",
            "main.go": 'package main\n// int n(void) { return 42; }\nimport "C"\nimport "fmt"\n'
            "func main() { fmt.Println(C.n()) }\n",
            "main_test.go": 'package main\nimport "testing"\nfunc TestMain2(t *testing.T) { main() }\n',
        },
        "go vet && go test >/dev/null && go build && ./made",
        "42",
    ),
    "java": (
        ["javac"],
        {"a/Main.java": "package a; class Main { public static void main(String[] x) { System.out.print(42); } }"},
        "javac a/Main.java && jar cfe made.jar a.Main a && java -jar made.jar && jshell -s - </dev/null",
        "42",
    ),
    "git": (
        ["git"],
        {"file": "1\n"},
        "git init -qb main && git config user.name A && git config user.email a@example.com && git add . && "
        "git commit -qm one && git checkout -qb topic && echo 2 >other && git add . && git commit -qm two && "
        "git checkout -q main && echo 3 >>file && git stash -q && git merge -q topic && git stash pop -q && "
        "git worktree add -q side && git clone -q . copy && git gc -q && git fsck --no-dangling && "
        "git log --format=%s",
        "two\none",
    ),
    "gdb": (
        ["gdb"],
        {"crash.c": CRASH},
        "cc -g crash.c && gdb -q -batch -ex 'break deep' -ex run -ex up -ex 'print answer' -ex continue a.out | "
        "grep -o -e '= 42$' -e 'signal SIGSEGV'",
        "= 42\nsignal SIGSEGV",
    ),
    # Its own sandbox needs a user namespace, which Cordon's denies. Outside, it can resolve no name.
    "chromium": (
        ["chromium"],
        {"page.html": PAGE},
        "chromium --headless --no-sandbox --disable-gpu --disable-quic --no-first-run --disable-background-networking "
        "--disable-component-update --disable-sync --host-resolver-rules='MAP * ~NOTFOUND' --user-data-dir=profile "
        "--screenshot=shot.png --dump-dom page.html 2>/dev/null && head -c 4 shot.png | tail -c 3",
        "sum 42",
    ),
    "cordon": (
        ["make"],
        {},
        f"tar xf {TARBALL} --no-same-owner && cd cordon-* && ./configure -q CFLAGS=-O0 >/dev/null && "
        "make -sj2 stage >/dev/null && stage/bin/cordon --version",
        "cordon ",
    ),
}


@test(each=WORK, seconds=900)
def the_same_inside_as_outside(name):
    programs, files, script, part = WORK[name]
    need(*programs)
    outputs = []
    for place, prefix in ("out", []), ("in", [CORDON, "run", "--read", TARBALL, "--workspace", "."]):
        os.mkdir(place)
        for path, content in files.items():
            write(f"{place}/{path}", content)
        outputs.append(host(*prefix, "sh", "-c", script, cwd=place))
    contains(outputs[0], part)
    equal(outputs[1], outputs[0])


SUITES = "os posix subprocess signal socket pty multiprocessing_fork asyncio"
# An id that the sandbox does not map gives EINVAL, where these expect EPERM.
UNMAPPED_IDS = {"test_chown_without_permission", "test_user", "test_group"}


@test(users=[USER], seconds=1200)
def the_regression_suite_of_cpython():
    need("/usr/lib/python3.11/test/test_os.py")
    argv = ["python3", "-m", "test", "-j8", "-W", *(f"test_{name}" for name in SUITES.split())]
    failures = []
    for prefix in [], [CORDON, "run"]:
        log = subprocess.run([*prefix, *argv], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout
        contains(log, "[8/8")
        failures.append(set(re.findall(r"^(?:FAIL|ERROR): (\w+)", log, re.M)))
    equal(failures[1] - failures[0] - UNMAPPED_IDS, set())


main()
