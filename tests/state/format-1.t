#!/usr/bin/python3
"""What release 0.1.0 stored opens whole. That release made the files in format-1/, so never make them again."""
import io
import json
import os
import sys
import tarfile
from pathlib import Path

sys.path.insert(0, os.path.dirname(os.path.realpath(__file__)) + "/../lib")
from mcp_client import Client
from routes import BOTH, STORES, ok, route
from tap import SOURCE, contains, data, equal, main, output, test, write

STORED = {path.name: path.read_bytes() for path in (SOURCE / "tests/state/format-1").iterdir()}
CREATED, DESCRIPTION = "2027-01-02T16:02:16Z", "Before the rewrite"


def check_workspace(*flags):
    listing = ".\n./link\n./src\n./src/a b.txt\n./src/empty\n./tool\n./twin\n"
    equal(output("find . | LC_ALL=C sort", *flags), listing)
    script = "cat src/a*; ./tool; stat -c '%a %Y' tool; readlink link; cat twin; stat -c %F src/empty"
    equal(output(script, *flags), "café\nran\n750 1000000000\n/usr/bin/env\ncafé\ndirectory\n")


@test(each=BOTH)
def a_named_sandbox_has_its_files_its_home_and_its_record(name):
    with tarfile.open(fileobj=io.BytesIO(STORED["named.tar.gz"])) as tar:
        tar.extraction_filter = lambda member, _: member
        tar.extractall(STORES.expanduser())
    (row,) = data("ls")["sandboxes"]
    equal((row["name"], row["created"], row["description"]), ("job", CREATED, DESCRIPTION))
    # The record says that it has had a manifest and this input, so neither adds a file.
    seeds = "--in", write("seed", ""), "--manifest", write("m.json", {"entries": {"new": {"type": "dir"}}})
    flags = *route(name), "--name", "job", *seeds
    check_workspace(*flags)
    equal(output("cat ~/note", *flags), "note\n")
    equal(output("ls", *route(name), "--name", "control", *seeds), "new\nseed\n")


@test(each=BOTH)
def a_snapshot_has_its_files_and_its_label(name):
    Path("old.tar.zst").write_bytes(STORED["snapshot.tar.zst"])
    label = json.loads(ok("snapshot", "show", "old.tar.zst", "--json"))
    equal(label, {"format": 1, "name": "draft", "description": DESCRIPTION, "created": CREATED})
    flags = *route(name), "--snapshot", "old.tar.zst"
    check_workspace(*flags)
    equal(output("stat -c %h twin", *flags), "2\n")
    ok("snapshot", "restore", "old.tar.zst", "job")
    check_workspace(*route(name), "--name", "job")


@test
def a_memory_note_has_its_text_and_its_time():
    write("~/memory/build.md", STORED["build.md"].decode())
    with Client(memory="~/memory") as client:
        contains(client.instructions(), "Build with ninja.")
        client.call("recall_memory", name="build")
        equal(client.text.strip(), "[build, saved 2027-01-02]\nBuild with ninja.\nThe café opens at nine.")


@test
def an_audit_log_keeps_its_records_and_later_ones_have_their_members():
    old = STORED["audit.jsonl"].decode()
    write("audit.jsonl", old)
    output("true", "--audit", "audit.jsonl")
    text = Path("audit.jsonl").read_text()
    assert text.startswith(old), text
    later = {record["event"]: record for record in map(json.loads, text.removeprefix(old).splitlines())}
    for record in map(json.loads, old.splitlines()):
        equal(set(record) - set(later[record["event"]]), set())
        equal(later[record["event"]]["version"], record["version"])


main()
