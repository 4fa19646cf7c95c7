#!/usr/bin/python3
"""A stream that breaks, and far ends that break its rules. A script stands in for ssh."""
import os
import signal
import subprocess
import sys

sys.path.insert(0, os.path.dirname(os.path.realpath(__file__)) + "/../lib")
from tap import CORDON, USER, build, contains, cordon, equal, main, need, output, refused, test, wait_until, write

PLUGIN = build("examples/plugins/ssh.c", "ssh.so", package="cordon-kit")
GUEST = """#!/usr/bin/python3
import struct, sys
read, out = sys.stdin.buffer.read, sys.stdout.buffer
def frame(kind, channel, data=b"", size=None):
    out.write(struct.pack("<IIQ", kind, len(data) if size is None else size, channel) + data)
    out.flush()
def answer(channel, kind, text=b""):
    frame(1, channel, struct.pack("<iiiIQQQ", kind, 0, 0, 0, len(text), 0, 0) + text)
def request():
    _, size, channel = struct.unpack("<IIQ", read(16))
    read(size)
    return channel
print("cordon-stream 1", flush=True)
answer(request(), 5)
run = request()
answer(run, 9)
"""
as_user = test(users=[USER])


def far_end(script):
    os.environ["PATH"] = os.path.dirname(write("~/bin/ssh", script, 0o755)) + ":" + os.environ["PATH"]
    return "--config", write("~/config.json", {"backend": PLUGIN, "backends": {"ssh": {"host": "far"}}})


def real(before=""):
    need("bwrap")
    return far_end(f'#!/bin/sh\necho $$ >~/pid\n{before}\nfor line; do :; done\neval "$line"\n')


def carrier_pid():
    return int(open(os.path.expanduser("~/pid")).read())


@as_user
def what_a_login_prints_is_skipped():
    equal(output("echo ran", *real(r"printf 'Welcome\r\n\0\nno line break'")), "ran\n")


@as_user
def a_far_end_that_cannot_run_the_guest_is_named():
    refused(far_end("#!/bin/sh\necho cordon-machine riscv64; cat"), "ssh to far is riscv64", "x86_64 and aarch64")
    refused(far_end("#!/bin/sh\necho cordon-machine ../x; cat"), "of an unknown kind")
    refused(far_end("#!/bin/sh\necho cordon-stream 2; cat"), "version 2 of the stream", "this Cordon 1")
    refused(far_end("#!/bin/sh\nexec yes"), "read the stream from ssh to far", "Protocol error")
    refused(far_end("#!/bin/sh\nprintf 'sh: bwrap:\\n\\033 not found' >&2"), "has ended: sh: bwrap: not found")


@as_user
def a_cut_stream_is_an_error_and_the_command_does_not_run_again():
    argv = [CORDON, "run", *real("echo >>~/starts"), "--", "sh", "-c", "echo started; sleep 60"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as child:
        equal(child.stdout.readline(), "started\n")
        os.kill(carrier_pid(), signal.SIGKILL)
        out, err = child.communicate(timeout=10)
    equal((child.returncode, out, open(os.path.expanduser("~/starts")).read()), (125, "", "\n"))
    contains(err, "ssh to far was ended by signal 9")


@as_user
def the_sandbox_ends_with_its_owner():
    with subprocess.Popen(
        [CORDON, "run", *real(), "--", "sh", "-c", "echo; sleep 60"], stdout=subprocess.PIPE
    ) as child:
        child.stdout.readline()
        child.kill()
    wait_until(lambda: not os.path.exists(f"/proc/{carrier_pid()}/root"))


@test(
    users=[USER],
    each=[
        "frame(99, run)",
        "frame(6, run, bytes(40))",
        "frame(1, run + 2, size=1 << 30)",
        "frame(2, run); frame(3, run)",
        "answer(run, 11, bytes(1 << 19))",
    ],
)
def a_frame_that_breaks_the_rules_ends_the_sandbox(wrong):
    refused(far_end(f"{GUEST}{wrong}\nread()"), "read the stream from ssh to far", "Protocol error")


@as_user
def output_past_the_window_is_not_held():
    flags = far_end(GUEST + "for _ in range(400): frame(1, run + 2, bytes(65536))\nread()")
    argv = [CORDON, "run", *flags, "--timeout", "1s", "--", "true"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        contains(child.stderr.readline().decode(), "Protocol error")
        assert len(child.stdout.read()) < 8 << 20


@as_user
def a_guests_words_stay_one_plain_line():
    done = cordon("run", *far_end(GUEST + r"answer(run, 6, b'a\n\x1b[2Jb')"), "--", "true")
    equal((done.returncode, done.stderr), (125, "cordon: a??[2Jb\n"))


main()
