"""What must hold on any backend behind a byte stream, beyond conformance. Inside, it needs `sh` and `python3`.

@test(each=stream_suite.CHECKS)
def stream(check):
    stream_suite.run(check, "--backend", "mine")
"""

import hashlib
import os
import pty
import random
import socket
import struct
import subprocess
import time

from egress_suite import NAME, allow, serve
from tap import CORDON, contains, cordon, data, equal, output, sh, wait_until, write


def bytes_go_both_ways_unchanged(*flags):
    content = random.Random(20).randbytes(3 << 20)
    done = sh("tee /dev/stderr", *flags, input=content, text=False)
    assert (done.returncode, done.stdout == content, done.stderr == content) == (0, True, True), done.stderr[-300:]


def a_file_as_input_is_left_after_what_was_read(*flags):
    with open(write("lines", "one\n" + "rest\n" * 400000), "rb", buffering=0) as lines:
        equal(output("read line; echo $line", *flags, stdin=lines), "one\n")
        equal(lines.tell(), 4)


def a_slow_reader_gets_all_that_was_written(*flags):
    """The command ends while the window, and the pipes on both sides, are full."""
    argv = [CORDON, "run", *map(str, flags), "--", "sh", "-c", "head -c 640000 /dev/zero; echo end; echo written >&2"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        equal(child.stderr.readline(), b"written\n")
        time.sleep(0.2)
        assert child.stdout.read() == bytes(640000) + b"end\n"
    equal(child.returncode, 0)


def a_stalled_channel_stalls_no_other(*flags):
    """One connection's reader and one command's reader both stop. Another of each goes on."""
    flood = serve(lambda link: link.sendall(bytes(64 << 20)))
    echo = serve(lambda link: link.sendall(link.recv(5)))
    equal(cordon("start", "--name", "box", *flags, *allow(flood, echo)).returncode, 0)
    try:
        code = f"""import socket, time
stalled = socket.create_connection(("{NAME}", {flood}))
stalled.recv(1)
time.sleep(0.3)
link = socket.create_connection(("{NAME}", {echo}))
link.sendall(b"hello")
print(link.recv(5).decode())"""
        with subprocess.Popen([CORDON, "exec", "box", "--", "yes"], stdout=subprocess.PIPE) as unread:
            unread.stdout.read(1)
            equal(cordon("exec", "box", "--", "python3", "-c", code).stdout, "hello\n")
            unread.stdout.close()
        equal(unread.returncode, 141)
    finally:
        cordon("stop", "box")


def a_reset_does_not_look_like_an_end(*flags):
    def cut(link):
        link.sendall(b"part")
        link.recv(1)
        link.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    port = serve(cut)
    code = f"""import socket
link = socket.create_connection(("{NAME}", {port}))
print(link.recv(4))
link.send(b"x")
print(link.recv(1))"""
    done = cordon("run", *flags, *allow(port), "--", "python3", "-c", code)
    equal(done.stdout, "b'part'\n")
    contains(done.stderr, "ConnectionResetError")


def many_connections_at_once_each_get_their_own_bytes(*flags):
    def answer(link):
        link.sendall(b">")
        link.sendall(hashlib.sha256(link.makefile("rb").read()).digest())

    port = serve(answer)
    code = f"""import hashlib, socket
address = socket.gethostbyname("{NAME}"), {port}
links = [socket.create_connection(address) for _ in range(150)]
for number, link in enumerate(links):
    assert link.recv(1) == b">"
    link.sendall(bytes([number]) * number * 100)
    link.shutdown(socket.SHUT_WR)
print(all(link.recv(32) == hashlib.sha256(bytes([n]) * n * 100).digest() for n, link in enumerate(links)))"""
    equal(output('python3 -c "$CODE"', *flags, *allow(port), "--env", f"CODE={code}"), "True\n")


def a_running_sandbox_pauses_and_reports_its_use(*flags):
    equal(cordon("start", "--name", "box", *flags).returncode, 0)
    try:
        ticking = "(while :; do echo >>ticks; echo log; sleep 0.05; done) &"
        equal(cordon("exec", "box", "--", "sh", "-c", ticking).returncode, 0)
        equal(cordon("pause", "box").returncode, 0)
        contains(cordon("exec", "box", "--", "true").stderr, "paused")
        equal(cordon("resume", "box").returncode, 0)

        def ticks():
            return int(cordon("exec", "box", "--", "sh", "-c", "touch ticks; wc -l <ticks").stdout)

        before = ticks()
        wait_until(lambda: ticks() > before + 1)
        made = data("exec", "box", "--", "python3", "-c", "sum(range(3000000))")
        assert made["usage"]["cpu_ms"] > 0, made
    finally:
        cordon("stop", "box")


def commands_cannot_reach_the_guest(*flags):
    script = "kill -9 1 -1; kill -STOP 1; for fd in 3 4 5 6; do (echo junk >/proc/1/fd/$fd) && exit; done; echo closed"
    equal(output(f"exec 2>/dev/null; {script}", *flags), "closed\n")


def a_terminals_keys_signal_its_foreground_job(*flags):
    job = "sh -c 'trap \"echo interrupted; exit\" INT; echo started; while sleep 0.1; do :; done'"
    argv = [CORDON, "run", *map(str, flags), "--timeout", "60", "--", "sh", "-mc", f"{job}; echo after"]
    pid, terminal = pty.fork()
    if not pid:
        os.execv(CORDON, argv)
    with open(terminal, "r+b", buffering=0) as screen:
        while b"started" not in screen.readline():
            continue
        screen.write(b"\x03")
        contains(screen.readline().decode(), "interrupted")
        equal(screen.readline(), b"after\r\n")
        equal(os.waitpid(pid, 0)[1], 0)


def a_large_environment_arrives(*flags):
    variables = [word for number in range(8) for word in ("--env", f"V{number}={os.urandom(50000).hex()}")]
    equal(output("env | grep -c '^V[0-9]=.\\{200\\}'; echo ${#V7}", *flags, *variables), "8\n100000\n")


CHECKS = [
    each.__name__
    for each in (
        bytes_go_both_ways_unchanged,
        a_file_as_input_is_left_after_what_was_read,
        a_slow_reader_gets_all_that_was_written,
        a_stalled_channel_stalls_no_other,
        a_reset_does_not_look_like_an_end,
        many_connections_at_once_each_get_their_own_bytes,
        a_running_sandbox_pauses_and_reports_its_use,
        commands_cannot_reach_the_guest,
        a_terminals_keys_signal_its_foreground_job,
        a_large_environment_arrives,
    )
]


def run(check, *flags):
    globals()[check](*flags)
