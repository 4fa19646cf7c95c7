#!/usr/bin/python3
"""Compiling once and running many times, a call's own limits, and Pool.map."""
import asyncio
import os
import signal
import time

from installed import cordon, raises
from tap import ROOT, USER, contains, equal, main, need, test, write

SUMS = {
    "c": ("cc", '#include <stdio.h>\nint main() { int a, b; scanf("%d %d", &a, &b); printf("%d\\n", a + b); }'),
    "cpp": ("c++", "#include <iostream>\nint main() { int a, b; std::cin >> a >> b; std::cout << a + b << '\\n'; }"),
    "rust": (
        "rustc",
        "fn main() { let mut s = String::new(); std::io::stdin().read_line(&mut s).unwrap();"
        ' println!("{}", s.split_whitespace().map(|w| w.parse::<i32>().unwrap()).sum::<i32>()); }',
    ),
    "go": ("go", 'package main\nimport "fmt"\nfunc main() { var a, b int; fmt.Scan(&a, &b); fmt.Println(a + b) }'),
    "java": (
        "javac",
        "class Sum { public static void main(String[] a) { var s = new java.util.Scanner(System.in);"
        " System.out.println(s.nextInt() + s.nextInt()); } }",
    ),
    "typescript": (
        "tsc",
        'const [a, b]: number[] = require("fs").readFileSync(0, "utf8").split(" ").map(Number); console.log(a + b);',
    ),
    "python": ("python3", "print(sum(map(int, input().split())))"),
}
DEEP = """#include <stdio.h>
#include <stdlib.h>
int down(int n) { volatile char room[1000]; room[0] = 1; return n ? down(n - 1) + room[0] : 0; }
int main(int count, char **words) { printf("%d", down(atoi(words[1]))); }"""


@test(each=SUMS, users=[USER])
def each_language_compiles_once_for_many_runs(language):
    tool, code = SUMS[language]
    need(tool)
    with cordon.Pool(audit="audit.jsonl") as pool:
        program = pool.compile(code, language.upper())
        equal((program.ok, program.result.phase, program.result.stderr), (True, "compile", ""))
        results = pool.map({"program": program, "stdin": f"{number} 2\n"} for number in range(4))
    equal(
        [(each.stdout, each.phase, each.language) for each in results],
        [(f"{n + 2}\n", "run", language) for n in range(4)],
    )
    equal(open("audit.jsonl").read().count('"purpose":"compile"'), int(language != "python"))


@test(each=["namespace", "bwrap", "landlock"])
def no_run_sees_what_another_did_to_the_program(backend):
    code = """#include <stdio.h>
    int main(int count, char **words) {
        printf("%d %s", !!fopen("left", "r"), words[1]);
        fopen("left", "w"), remove(*words);
    }"""
    with cordon.Pool(backend=backend) as pool:
        program = pool.compile(code, "c")
        equal([program.run([word]).stdout for word in ("a b", "$c")], ["0 a b", "0 $c"])


@test(users=[USER])
def a_failure_to_compile_is_a_result():
    with cordon.Pool() as pool:
        program = pool.compile("int main( {", "c")
        equal((program.ok, program.result.phase), (False, "compile"))
        contains(program.result.stderr, "error")
        with raises("invalid", "did not compile"):
            program.run()
        with raises("invalid", "unknown language"):
            pool.compile("", "cobol")


@test(users=[ROOT])
def the_compiler_and_each_run_have_limits_of_their_own():
    code = """#include <bits/stdc++.h>
    int main() { size_t n; std::cin >> n; std::string s(n << 20, 'x'); std::cout << s.size(); }"""
    with cordon.Pool(memory="32M", pids=16) as pool:
        equal(pool.run_code(code, "cpp").outcome, "out_of_memory")
        program = pool.compile(code, "cpp")
        runs = [program.run(stdin="1"), program.run(stdin="100"), program.run(stdin="100", memory="256M")]
        equal([run.outcome for run in runs], ["exited", "out_of_memory", "exited"])
        with raises("config", "memory"):
            program.run(memory="much")
    with cordon.Pool(compile_memory="32M") as pool:
        equal(pool.compile(code, "cpp").result.outcome, "out_of_memory")


@test(each=["namespace", "landlock"])
def compiled_code_may_recurse_deeply_unless_the_stack_is_limited(backend):
    with cordon.Pool(backend=backend) as pool:
        program = pool.compile(DEEP, "c")
        equal(program.run(["50000"]).stdout, "50000")
        equal(pool.run_code(DEEP, "c", args=["50000"]).stdout, "50000")
        equal(program.run(["50000"], stack="8M").signal, signal.SIGSEGV)
        script = ["sh", "-c", "ulimit -s; ulimit -Hs"]
        equal(pool.run(script, stack="1M").stdout, "1024\n1024\n")
        equal(pool.run(script).stdout, os.popen(script[-1]).read())
        equal(pool.run(["printenv", "a.b"], stack=16, env={"a.b": "kept"}).stdout, "kept\n")


@test(users=[USER])
def a_program_imports_from_the_workspace_of_its_run():
    need("tsc")
    write("node_modules/mine/index.js", "module.exports = 42")
    with cordon.Pool(workspace=".") as pool:
        equal(pool.compile('console.log(require("mine") as number)', "ts").run().stdout, "42\n")


@test(users=[USER])
def a_map_keeps_the_order_and_runs_jobs_side_by_side():
    seen = []
    # The first can end only once the second has begun.
    jobs = [
        {"argv": ["sh", "-c", "until [ -e second ]; do sleep 0.01; done; echo 1"], "timeout": 20},
        {"code": "touch second; echo 2", "language": "bash"},
        {"argv": ["echo", "3"], "stdout": seen.append},
    ]
    with cordon.Pool(workspace=".") as pool:
        equal(([each.stdout for each in pool.map(jobs, workers=2)], seen), (["1\n", "2\n", ""], [b"3\n"]))
        equal(pool.map([]), [])


@test(users=[USER])
def a_failed_job_or_an_interrupt_ends_the_others():
    sleeper, started = {"argv": ["sleep", "100"]}, time.monotonic()
    with cordon.Pool(runtimes={"slow": {"file": "a", "compile": sleeper["argv"], "run": ["true"]}}) as pool:
        with raises("invalid", "unknown language"):
            pool.map([sleeper, {"code": "", "language": "cobol"}, sleeper], workers=2)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for call in lambda: pool.map([sleeper] * 5), lambda: pool.compile("", "slow"):
            signal.setitimer(signal.ITIMER_REAL, 0.3)
            try:
                call()
            except KeyboardInterrupt:
                continue
            raise AssertionError("it was not interrupted")
    assert time.monotonic() - started < 50


@test(users=[USER])
def asyncio_has_programs_too():
    async def work():
        async with cordon.aio.Pool() as pool:
            program = await pool.compile(SUMS["c"][1], "c")
            return [await program.run(stdin="1 2"), *await pool.map([{"program": program, "stdin": "3 4"}])]

    equal([each.stdout for each in asyncio.run(work())], ["3\n", "7\n"])


@test(users=[ROOT])
def one_process_is_enough():
    with cordon.Pool(pids=1) as pool:
        equal(pool.compile(SUMS["c"][1], "c").run(stdin="20 22").stdout, "42\n")
        for _ in range(3):
            equal(pool.run_code(SUMS["python"][1], "python", stdin="20 22").stdout, "42\n")


@test(users=[ROOT])
def a_limit_that_is_met_is_named():
    with cordon.Pool(limits={"compile_memory": "64M"}) as pool:
        stopped = pool.compile('#include "/dev/zero"', "c").result
        equal(stopped.outcome, "out_of_memory")
        contains(stopped.denied[0].reason, "limits.compile_memory")
        with raises("limit", "--disk"):
            pool.compile("char all[2 << 20] = {1}; int main() {}", "c").run(disk="1M")


@test(users=[USER])
def a_malformed_job_is_refused_before_any_runs():
    with cordon.Pool(workspace=".") as pool:
        for job in ["true"], {}, {"argv": ["true"], "code": "1"}, {"program": "int main() {}"}:
            with raises(TypeError, "'code'"):
                pool.map([{"argv": ["touch", "ran"]}, job])
    assert not os.path.exists("ran")


main()
