#!/usr/bin/python3
"""What --bucket refuses before rclone runs. tests/system/buckets.t has the real thing."""
import os
import sys

sys.path.insert(0, os.path.dirname(os.path.realpath(__file__)) + "/../lib")
import machine
from tap import CORDON, ROOT, USER, cordon, data, equal, main, refused, test, write


@test(users=[USER])
def the_option_is_taken_apart_at_its_last_equals_sign():
    found = data("config", "--bucket", "s3://b/year=2026/=/data:rw", "--bucket", "s3://c=in")["settings"]["buckets"]
    equal(found, [{"url": "s3://b/year=2026", "at": "/data", "write": True}, {"url": "s3://c", "at": "in"}])


@test(users=[USER])
def what_could_leak_or_lose_something_is_refused():
    os.environ["PATH"] = os.path.dirname(CORDON)
    for given in "b=/data", "gs://b=/data", "s3://=/data", "s3://b,x=y:/c=/data":
        refused(["--bucket", given], "expected s3://")
    refused(["--bucket", "s3://b/../c=/data"], "prefix")
    refused(["--bucket", "s3://b=../data"], "no ..")
    refused(["--bucket", "s3://b"], "say where")
    refused(["--bucket", "s3://b=/data"], "rclone", "install it")
    os.environ["PATH"] = os.path.dirname(write("bin/rclone", "#!/bin/sh\n: >ran\n", 0o755))
    refused(["--bucket", "s3://b=/data", "--workspace", "."], "would get the keys")
    for holding in "--review", "--dry-run":
        refused(["--bucket", "s3://b=/data:rw", "--workspace", ".", holding], "cannot hold back")
    refused(["--bucket", "s3://b=/data", "--backend", "landlock"], "cannot show a bucket")


@test(users=[USER])
def an_mcp_entry_passes_the_keys_by_name():
    os.environ["AWS_SECRET_ACCESS_KEY"] = "the-value"
    entry = cordon("mcp", "--print-config", "--client", "codex", "--bucket", "s3://b=/data").stdout
    assert "AWS_SECRET_ACCESS_KEY" in entry and "the-value" not in entry, entry
    assert "AWS_" not in cordon("mcp", "--print-config", "--client", "codex").stdout


@test(users=[ROOT])
def the_ceiling_can_rule_buckets_out():
    machine.enter_own_mounts()
    refused(["--bucket", "s3://b=/data"], write(machine.ceiling_file(), {"buckets": []}))


main()
