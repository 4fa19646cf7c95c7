#!/usr/bin/python3
"""The Python package: commands, code, the config, files, streams and the pool."""
import ctypes
import errno
import gc
import io
import os
import pickle
import random
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from datetime import timedelta
from pathlib import Path

from installed import cordon, raises
from tap import PREFIX, SANITIZE, USER, build, data, equal, host, main, test, wait_until, write

ABI = cordon._abi
ECHO = str(build("tests/python/echo.c", "echo.so"))


def claims_about_the_abi():
    for name, value in vars(ABI).items():
        if name.startswith("CORDON_"):
            yield f"{name} == {value}"
        if isinstance(value, type) and issubclass(value, ctypes.Structure) and name.startswith("Sandbox"):
            for member, kind in value._fields_:
                yield f"offsetof({name}, {member}) == {getattr(value, member).offset}"
                yield f"sizeof((({name} *)0)->{member}) == {ctypes.sizeof(kind)}"
    yield f"sizeof(SandboxRequest) == {ctypes.sizeof(ABI.SandboxRequest)}"
    for name, (_, *arguments) in ABI.PROTOTYPES.items():
        pointers = {"s": '""', "p": "(void *)0", "E": "(SandboxError *)0"}
        numbers = {"i": "(int)one", "u": "(uint32_t)one", "U": "(uint64_t)one", "z": "(size_t)one"}
        numbers["I"] = "(int64_t)one"
        call = f"cordon_{name}({', '.join({**pointers, **numbers}[letter] for letter in arguments)})"
        yield f"sizeof(({call}, 1))"


@test(users=[USER])
def the_bindings_match_the_headers():
    headers = "".join(
        f"#include <cordon/{name}.h>\n" for name in ("cordon", "files", "named", "policy", "pool", "tools")
    )
    claims = "".join(f'_Static_assert({claim}, "");\n' for claim in claims_about_the_abi())
    source = write("abi.c", f"{headers}extern int one;\n{claims}")
    argv = ["cc", "-fsyntax-only", "-Werror", "-Wconversion", f"-I{PREFIX}/include", source]
    done = subprocess.run(argv, capture_output=True, text=True)
    equal((re.findall(".*error:.*", done.stderr), done.returncode), ([], 0))
    assert claims.count("offsetof") > 50


@test
def a_result_is_the_commands_own_object():
    script = r"printf 'a\377\0'; echo é >&2; exit 3"
    made, printed = cordon.run(["sh", "-c", script], track_changes=True), data("run", "--", "sh", "-c", script)
    equal((made.stdout, made.stdout_bytes, made.stderr, made.ok), ("a\ufffd\0", b"a\xff\0", "é\n", False))
    equal(
        {name for name in printed if made.to_dict()[name] != printed[name]} - {"usage", "execution_time_ms"},
        {"execution_id"},
    )
    equal((made.exit_code, made.outcome, made.signal, made.enforced), (3, "exited", None, printed["enforced"]))
    equal(pickle.loads(pickle.dumps(made)).to_dict(), made.to_dict())
    assert made.usage.peak_memory > 0 and "exit_code=3" in repr(made)


@test
def code_runs_with_arguments_and_input():
    made = cordon.run_code("import sys; print(sys.argv[1], input())", "py", args=["a b"], stdin="é\n")
    equal((made.stdout, made.language, made.phase), ("a b é\n", "python", "run"))
    equal(cordon.run_code("int main( {", "c").phase, "compile")


@test(users=[USER])
def a_sandbox_knows_its_runtimes():
    with cordon.Sandbox() as box:
        equal((box.backend, box.workspace), ("namespace", "/workspace"))
        equal([box.validate(code, "bash").valid for code in ("if", "true")], [False, True])
        assert any(each.name == "bash" and each.available and each.version for each in box.runtimes())
    assert any(each.name == "namespace" and "files" in each.enforces for each in cordon.backends())


@test
def each_option_of_a_call_reaches_the_command():
    with cordon.Sandbox(env={"A": "1"}) as box:
        box.make_directory("sub")
        equal(
            box.run(["sh", "-c", "echo $A$B $PWD"], env={"B": "2"}, workdir=Path("sub")).stdout, "12 /workspace/sub\n"
        )
        equal(box.run(["stty", "size"], tty=(31, 97)).stdout, "31 97\r\n")
        equal([box.run(["cat"], stdin=each).stdout_bytes for each in (b"", bytearray(b"\0x"))], [b"", b"\0x"])
        late = box.run(["sleep", "60"], timeout=timedelta(microseconds=1))
        equal((late.outcome, late.exit_code, late.denied[0].target), ("timeout", 124, "timeout"))
        equal(box.run(["sh", "-c", "while :; do :; done"], cpu_time=0.05, timeout=float("inf")).outcome, "cpu_timeout")
        assert box.run(["seq", "9999"], max_output=100).truncated
        changes = box.run(["sh", "-c", r"echo 1 >$(printf '\377')"], track_changes=True).changes
        equal((changes, box.read_file(changes[0].path)), ([("\udcff", "added", 2)], b"1\n"))


@test
def out_takes_what_a_call_added_or_changed():
    result = cordon.run(["sh", "-c", "echo 1 >a; ln -s /etc/passwd link; exit 3"], inputs=write("old", ""), out="first")
    equal((result.exit_code, os.listdir("first"), [each.target for each in result.denied]), (3, ["a"], ["link"]))
    with cordon.Sandbox() as box:
        box.run_code("echo 2 >b", "bash", out=Path("second"))
        box.start(["sh", "-c", "mkdir d; echo 3 >d/c"], out="third").wait()
        with raises("invalid", "old"):
            box.run(["touch", "ran"], out="old")
        os.mkdir("second/e")
        with raises("invalid", "second/e"):
            box.run(["touch", "e", "f"], out="second")
        equal([entry.path for entry in box.list_files()], ["b", "d", "e", "f"])
    equal(
        (sorted(os.listdir("second")), os.listdir("third"), Path("third/d/c").read_text()),
        (["b", "e", "f"], ["d"], "3\n"),
    )


@test(users=[USER])
def the_config_has_the_commands_layers():
    secret = write("data/secret", "private")
    write("data/open", "public")
    write("~/.config/cordon/config.json", {"env": {"A": "user"}, "paths": {"hide": secret}})
    script = ["sh", "-c", f"echo $A; cat {os.getcwd()}/data/*"]
    equal(cordon.run(script, read=Path("data")).stdout, "user\npublic")
    equal(cordon.run(script, paths={"read": [Path("data")]}, config=False).stdout, "\npublicprivate")
    equal(cordon.run(script, config=write("more.json", {"env": {"A": "more"}})).stdout, "more\n")
    equal(cordon.run(["sleep", "60"], timeout="20ms").outcome, "timeout")
    equal(cordon.run(["id", "-un"], user="ann", timeout=None).stdout, "ann\n")


@test(users=[USER])
def a_failed_sandbox_raises_and_bad_input_is_named():
    for kind, told, config in [
        ("config", "did you mean 'backend'", {"backedn": "x"}),
        ("config", "the argument memory", {"memory": "lots"}),
        ("refused", "'files'", {"backend": "process"}),
        ("not_found", "no backend 'absent'", {"backend": "absent"}),
        (TypeError, "object", {"env": object()}),
    ]:
        with raises(kind, told):
            cordon.run(["true"], **config)
    with cordon.Sandbox() as box:
        for kind, told, options in [
            ("invalid", "NUL", {"argv": ["rm", "ok\0 but not this"]}),
            ("invalid", "not valid text", {"argv": ["\ud800"]}),
            ("invalid", "needs a command", {"argv": []}),
            (TypeError, "list of words", {"argv": "ls -l"}),
            ("invalid", "may not hold =", {"env": {"A=B": "C"}}),
            ("invalid", "timeout", {"timeout": -0.001}),
            ("invalid", "timeout", {"timeout": float("nan")}),
            (TypeError, "is for start()", {"stdout": cordon.PIPE}),
            (TypeError, "BytesIO has no file descriptor", {"stdin": io.BytesIO()}),
            (TypeError, "cannot be a number", {"stderr": -2}),
            (TypeError, "'timeuot'", {"timeuot": None}),
            (TypeError, "seconds", {"timeout": "2s"}),
            ("invalid", "size", {"tty": (1 << 32 | 1, 1)}),
        ]:
            with raises(kind, told):
                box.run(**{"argv": ["true"], **options})
        with raises("invalid", "limit"):
            box.list_files(limit=-1)
        assert box.run(["true"]).ok
    with raises("invalid", "this sandbox is closed"):
        box.read_file("x")
    with raises(TypeError, "cannot be copied"):
        pickle.dumps(box)
    equal(
        vars(pickle.loads(pickle.dumps(cordon.Error("io", "full", 28)))), {"code": "io", "message": "full", "errno": 28}
    )


@test(users=[USER])
def the_package_stays_read_only_inside_a_grant():
    """Here the package lies in the workspace, as it does in a project's virtual environment."""
    copy = shutil.copytree(PREFIX, "project/prefix", symlinks=True) + "/share/cordon/python"
    script = "for file in cordon/aio.py beside.py; do echo >>prefix/share/cordon/python/$file && echo $file; done"
    program = f"import cordon; print(cordon.run_code({script!r}, 'bash', workspace='project').stdout, end='')"
    equal(host(sys.executable, "-B", "-c", program, env=dict(os.environ, PYTHONPATH=copy)), "beside.py\n")


@test(each=["namespace", "landlock"])
def files_go_in_and_out(backend):
    content = random.Random(1).randbytes(300_000)
    write("tree/a/note.txt", "One\ntwo\n")
    with cordon.Sandbox(backend=backend) as box:
        box.write_file("d/blob", memoryview(content), mode=0o600)
        equal([box.read_file("d/blob", offset=5, limit=n) for n in (None, 3, 0)], [content[5:], content[5:8], b""])
        equal(box.stat("d/blob")[:4], ("d/blob", "file", len(content), 0o600))
        box.copy_in("tree")
        box.run(["ln", "-s", "a/note.txt", "tree/link"])
        equal(
            (box.read_text("tree/link"), box.stat("tree/link", follow_links=False).target), ("One\ntwo\n", "a/note.txt")
        )
        equal([each.path for each in box.list_files(depth=0, limit=4)], ["d", "d/blob", "tree", "tree/a"])
        equal(box.search_files("^one", glob="*.txt", ignore_case=True), [("tree/a/note.txt", 1, "One")])
        box.move("tree/a", "moved")
        box.copy_out("moved", "back")
        equal(Path("back/note.txt").read_text(), "One\ntwo\n")
        box.remove("moved", recursive=True)
        with raises("not_found", "moved"):
            box.stat("moved")
        equal(box.read_file("/bin/sh"), Path("/bin/sh").read_bytes())
        with raises("denied"):
            box.write_file("/usr/made-by-a-test", "")
        try:
            box.write_file("d/blob", "", exclusive=True)
        except cordon.Error as error:
            equal(error.errno, errno.EEXIST)
        equal(box.read_file("d/blob"), content)


@test
def files_last_in_a_snapshot_or_under_a_name():
    with cordon.Sandbox(name="kept") as box:
        box.write_file("note", "first")
        box.save_snapshot("saved.tar.gz", "before the change")
        box.write_file("note", "second")
    equal(cordon.run(["cat", "note"], snapshot="saved.tar.gz").stdout, "first")
    equal(cordon.run(["cat", "note"], name="kept").stdout, "second")
    equal([each["name"] for each in cordon.list_named()], ["kept"])
    cordon.remove_named("kept")
    equal(cordon.list_named(), [])


@test
def output_streams_to_a_function_or_a_file():
    chunks, threads = [], set()
    with cordon.Sandbox() as box, open("log", "w") as log:

        def hear(chunk):
            threads.add(threading.current_thread())
            chunks.append(chunk)
            box.write_file("heard", "")

        log.write("before\n")
        script = "echo first; until [ -e heard ]; do sleep 0.01; done; seq 100000; echo err >&2"
        made = box.run(["sh", "-c", script], stdout=hear, stderr=log)
        equal((made.stdout, made.ok, threads), ("", True, {threading.main_thread()}))
        equal(b"".join(chunks).decode(), "first\n" + host("seq", "100000"))
        equal(box.run(["cat"], stdin=open("log")).stdout, "before\nerr\n")
        with raises(ZeroDivisionError):
            box.run(["sh", "-c", "echo 1; exec sleep 300"], stdout=lambda chunk: 1 / 0)
        equal(box.run(["pgrep", "sleep"]).exit_code, 1)


@test
def a_background_command_takes_input_signals_and_sizes():
    with cordon.Sandbox() as box:
        with box.start(["cat"], stdin=cordon.PIPE, stdout=cordon.PIPE) as cat:
            cat.stdin.write(b"ping\n")
            equal((cat.stdout.readline(), cat.poll()), (b"ping\n", None))
            with raises(TimeoutError):
                cat.wait(0.01)
            cat.stdin.close()
            equal((cat.stdout.read(), cat.wait().exit_code), (b"", 0))
        code = "trap 'stty size' WINCH; trap 'exit 7' TERM; echo up; while :; do sleep 0.01; done"
        with box.start(code=code, language="bash", stdout=cordon.PIPE, tty=(9, 9)) as shell:
            equal(shell.stdout.readline(), b"up\r\n")
            shell.resize(30, 100)
            equal(shell.stdout.readline(), b"30 100\r\n")
            shell.send_signal(signal.SIGTERM)
            equal(shell.wait().exit_code, 7)
        with box.start(["sleep", "300"]) as sleeper:
            pass
        equal(sleeper.wait().outcome, "cancelled")
        with open("log", "w") as log:
            logged = box.start(["sh", "-c", "cat; echo late"], stdin=cordon.PIPE, stdout=log)
        logged.stdin.close()
        equal((logged.wait().ok, Path("log").read_text()), (True, "late\n"))
        with raises("invalid", "needs a command"):
            box.start().wait()
        unread = box.start(["sh", "-c", "(head -c 9M /dev/zero & sleep 0.1; touch full); wait"], stdout=cordon.PIPE)
        wait_until(box.list_files)
    assert unread.poll(), "closing the sandbox left a command waiting for its reader"


@test
def background_commands_take_no_python_thread_and_one_cancel_ends_each():
    chance = random.Random(1)
    with cordon.Sandbox() as box:
        sleepers = [box.start(["sleep", "300"]) for _ in range(8)]
        assert threading.active_count() < 4, threading.enumerate()
        with raises("invalid", "no signal 999"):
            sleepers[0].send_signal(999)
        for _ in range(12):
            process = box.start(code="sleep 300", language="bash")
            time.sleep(chance.uniform(0, 0.004))
            process.cancel()
            equal(process.wait(30).outcome, "cancelled")
        process.send_signal(signal.SIGTERM)
        equal({each.poll() for each in sleepers}, {None})
    equal({each.poll().outcome for each in sleepers}, {"cancelled"})
    with raises("invalid", "this sandbox is closed"):
        box.start(["true"]).wait()


@test
def control_reaches_the_plugin_that_knows_the_operation():
    with cordon.Sandbox(wrappers=[ECHO]) as box:
        equal(box.control("echo", operation="x", paths=[Path("é")]), {"operation": "x", "paths": ["é"]})
        equal((box.control("echo"), box.control("quiet")), ({}, {}))
        with raises("unsupported", "absent"):
            box.control("absent")
    with cordon.Sandbox() as box, raises("unsupported", "echo"):
        box.control("echo")


@test
def a_pool_never_gives_a_used_sandbox():
    with cordon.Pool(2, env={"A": "1"}) as pool:
        wait_until(lambda: pool.ready == 2)
        equal({pool.run(["sh", "-c", "ls; echo $A; touch used"]).stdout for _ in range(6)}, {"1\n"})
        equal(pool.run_code("read a; echo $a", "bash", stdin="x\n").stdout, "x\n")
        kept = pool.take()
    with kept:
        assert kept.run(["true"]).ok
    with raises("invalid", "this pool is closed"):
        pool.take()


@test(users=[USER])
def calls_leave_memory_and_descriptors_flat():
    def use(box):
        box.run(["echo", "x" * 20000], stdin="y")
        box.run(["true"], stdout=len)
        box.write_file("f", "x" * 20000)
        box.read_file("f"), box.stat("f"), box.list_files()

    def footprint():
        gc.collect()
        return len(os.listdir("/proc/self/fd")), int(Path("/proc/self/statm").read_text().split()[1]) * 4096

    with cordon.Sandbox() as box:
        for _ in range(20):
            use(box)
        before = footprint()
        for _ in range(300):
            use(box)
        cordon.Sandbox().run(["true"])
        wait_until(lambda: footprint()[0] == before[0])
        # A sanitizer holds freed memory back.
        assert SANITIZE or footprint()[1] - before[1] < 2 << 20


main()
