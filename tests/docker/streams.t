#!/usr/bin/python3
"""Streams, terminals and deadlines on a real engine, by the API route, where they cross its attachment."""
import os
import pty
import random
import select
import signal
import subprocess
import sys
import termios

sys.path.insert(0, os.path.dirname(os.path.realpath(__file__)) + "/../lib")
import engine
from file_suite import Files
from tap import CORDON, USER, cordon, equal, main, sh, test

docker = engine.start(engine.Docker)
once = test(users=[USER])


def command(script, *flags):
    return [CORDON, "run", *docker().flags("api"), *flags, "--", "sh", "-c", script]


@test(users=[USER], each=["guest", "api"])
def large_input_comes_back_unchanged(route):
    data = random.Random(1).randbytes(8 << 20)
    done = sh("cat; echo end >/dev/stderr; exit 7", *docker().flags(route), input=data, text=False)
    assert (done.returncode, done.stderr, done.stdout == data) == (7, b"end\n", True), done.stderr


@once
def a_reader_that_stops_ends_the_command():
    with subprocess.Popen(command("exec yes"), stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        equal(child.stdout.read(2), b"y\n")
        child.stdout.close()
        equal(child.wait(30), 128 + signal.SIGPIPE)


@once
def background_processes_keep_their_streams_and_orphans_are_reaped():
    with Files(*docker().flags("api")) as files:
        files.sh("(sleep 0.01 &); (sleep 2.5; echo log; : >lived) &")
        equal(files.call("sh", "kill -KILL 0", "")[0][0], 137)
        files.sh("for i in $(seq 100); do [ -e lived ] && exit; sleep 0.1; done; exit 1")
        equal(files.sh("sleep 0.1; ps -o stat | grep -c Z || true"), "0\n")


@once
def a_terminal_follows_resizes_and_ctrl_c():
    argv = command("trap 'stty size' WINCH; trap 'exit 9' INT; stty size; while :; do sleep 0.05; done")
    pid, terminal = pty.fork()
    if pid == 0:
        termios.tcsetwinsize(0, (20, 70))
        os.execv(argv[0], argv)

    def expect(text, seen=b""):
        while text not in seen:
            assert select.select([terminal], [], [], 30)[0], seen
            seen += os.read(terminal, 4096)

    expect(b"20 70")
    termios.tcsetwinsize(terminal, (33, 99))
    expect(b"33 99")
    os.write(terminal, b"\3")
    equal(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), 9)


@once
def variables_and_arguments_arrive_as_given():
    flags = docker().flags("api")
    lines = cordon("run", *flags, "--env", "a.b=$(x) 'y'", "--env", "é=ü", "env").stdout.splitlines()
    assert {"a.b=$(x) 'y'", "é=ü"} <= set(lines), lines
    words = ["\udcff1\\c\\0101 %s\n\n", "", "-n", "*"]
    done = cordon("run", *flags, "--", "printf", "[%s]", *words, text=False)
    equal(os.fsdecode(done.stdout), "".join(f"[{word}]" for word in words))
    equal(cordon("run", *flags, "--", "-a", "name", "true").returncode, 127)


@test(users=[USER], each=["small", "large"])
def what_a_command_does_not_read_stays_in_the_file(size):
    with open("input", "wb") as file:
        file.write(b"one\ntwo\n" + bytes(8 << 20 if size == "large" else 8))
    with open("input", "rb", buffering=0) as file:
        for script, said, offset in ("true", b"", 0), ("read a; echo $a", b"one\n", 4), ("cat >/dev/null", b"", None):
            equal(subprocess.check_output(command(script), stdin=file), said)
            equal(file.tell(), os.path.getsize("input") if offset is None else offset)


main()
