#!/usr/bin/python3
"""The stream kit, through its example: the `ssh` backend, on a real sshd."""
import os
import sys

sys.path.insert(0, os.path.dirname(os.path.realpath(__file__)) + "/../lib")
import egress_suite
import file_suite
import servers
import stream_suite
from tap import PREFIX, SOURCE, USER, build, conform, equal, main, need, output, refused, test, write

PLUGIN = build("examples/plugins/ssh.c", "ssh.so", package="cordon-kit")
LINES = len((SOURCE / "examples/plugins/ssh.c").read_text().splitlines())


def settings(server, key=None):
    hosts = write("~/known_hosts", f"[127.0.0.1]:{server.port} {server.host_key}\n")
    arguments = ["-F", "none", "-p", str(server.port), "-i", key or server.key, f"-oUserKnownHostsFile={hosts}"]
    # The default exchange takes a fifth of a second.
    arguments.append("-oKexAlgorithms=curve25519-sha256")
    options = {"host": f"{server.user}@127.0.0.1", "arguments": arguments}
    config = {"plugin_dirs": [os.path.dirname(PLUGIN)], "backend": "ssh", "backends": {"ssh": options}}
    return "--config", write("~/config.json", config)


def flags():
    need("bwrap", "ssh")
    return settings(servers.sshd())


@test(users=[USER], seconds=300)
def it_is_under_100_lines_and_proves_its_claims():
    assert LINES < 100
    claimed = "files network allowlist secrets memory_watch cpu_time timeout process_tree"
    equal(conform("ssh", *flags()), set(claimed.split()))


@test(users=[USER])
def files_work():
    equal(file_suite.run(*flags()), "tar")


@test(users=[USER], each=[*egress_suite.CHECKS, "a_half_close_loses_nothing"])
def egress_works(check):
    egress_suite.run(check, *flags())


@test(users=[USER], each=stream_suite.CHECKS)
def the_stream_works(check):
    stream_suite.run(check, *flags())


@test
def commands_have_no_capability_and_the_guest_leaves_no_file():
    script = "grep CapPrm /proc/self/status; ls -A /tmp; id -un; cmp /proc/1/exe /proc/1/exe 2>/dev/null || echo closed"
    equal(output(script, *flags()), "CapPrm:\t0000000000000000\nuser\nclosed\n")
    assert (PREFIX / f"lib/cordon/cordon-guest-{os.uname().machine}").exists()


@test(users=[USER])
def what_ssh_says_explains_a_failure():
    need("ssh")
    server = servers.sshd()
    refused(settings(server, key=write("other-key", "", 0o600)), "ssh to nobody@127.0.0.1", "Permission denied")
    server.process.terminate()
    server.process.wait()
    refused(settings(server), "Connection refused")


main()
