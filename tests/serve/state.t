#!/usr/bin/python3
"""What `cordon serve` stores: paused sandboxes, snapshots and volumes, across restarts and kills."""
import http.client
import json
import os
import random
import sys
import threading
import time
from pathlib import Path

sys.path.insert(0, os.path.dirname(os.path.realpath(__file__)) + "/../lib")
import builder
from serving import BYTES, KEY, Server, copy_clients, node, sleeper

import servers
from tap import USER, contains, cordon, equal, main, need, test, wait_until, write

copy_clients()
RESTORED = "cordon.restored_from"
SEEDS = range(int(os.environ.get("CORDON_SEEDS", "1")))
STATE = "--state", "state"
AWKWARD = """
    mkdir -p deep/er closed empty; echo a >deep/er/file; echo b >closed/file; echo c >secret
    echo d >"$(printf 'n\\377\\nl')"
    ln deep/er/file hard; ln -s /etc/passwd link; ln -s absent dangling; truncate -s 500M holes; echo end >>holes
    touch -d '2001-02-03 04:05:06.789' deep/er/file deep; chmod 0 secret closed; chmod 555 deep/er
    mkdir many; for i in $(seq 60); do echo $i >many/$i; ln many/$i many/$i-too; done; chmod 500 many
    echo w >/workspace/w; echo t >/tmp/t; echo v >/var/tmp/v
"""
SURVEY = """
    find ~ /workspace /tmp /var/tmp -mindepth 1 -printf '%p %y %m %n %T@ %l\\n' 2>/dev/null | sort | cat -v
    cat hard many/* /workspace/w /tmp/t /var/tmp/v; tail -c 4 holes; du -k holes
"""


@test(each=["pausing", "timeouts", "snapshots", "forks"], users=[USER])
def the_official_client_works_for(case):
    with Server("--max-sandboxes", 6 if case == "forks" else 100) as server:
        node(server.url, "state.mjs", case)


@test
def the_official_client_works_for_volumes():
    with Server() as server:
        node(server.url, "state.mjs", "volumes", HOST_FILE=str(write("~/host-file", "the host's")))


@test
def files_come_back_as_they_were():
    with Server() as server:
        box = server.create()
        box.sh(AWKWARD)
        before = box.sh(SURVEY)
        contains(before, "hard f 644 2 981173106.789", "closed d 0")
        fork = server.box(box.call("fork").json[0]["sandbox"])
        copy = server.create(templateID=box.call("snapshots").json["snapshotID"])
        equal([box.call("pause", memory=False).status, box.call("connect").status], [204, 201])
        for each in fork, copy, box:
            equal(each.sh(SURVEY), before)
            equal(each.sh("chmod 700 closed secret; cat closed/file secret"), "b\nc\n")


@test
def changes_to_an_image_come_back():
    root = builder.directory()
    for name in "gone", "kept", "edited", "tree/a", "tree/b/c", "to-file/a", "to-directory", "home/user/old":
        write(Path(root) / name, "image\n")
    if os.geteuid() == 0:
        os.chown(write(Path(root) / "etc/others", "", 0o600), 42, 42)
    survey = "cd /; find gone kept edited tree to-* new home -exec stat -c '%n %F %a' {} + 2>&1 | sort; cat edited kept"
    with Server("--image", root, *STATE) as server:
        box = server.create()
        box.sh("cd /; rm -r gone tree/b to-file to-directory ~/old; echo more >>edited; echo >to-file; echo >~/own")
        box.sh("cd /; mkdir -p to-directory/in new; echo >new/file; chmod 700 tree")
        before = box.try_sh(survey)[1]
        contains(before, "to-directory/in directory", "to-file regular file", "home/user/own", "image\nmore\n")
        contains(before, "tree directory 700")
        for _ in range(2):
            equal([box.call("pause", memory=False).status, box.call("connect").status], [204, 201])
            equal(box.try_sh(survey)[1], before)
        equal(server.box(box.call("fork").json[0]["sandbox"]).try_sh(survey)[1], before)
        assert Path(f"state/sandboxes/{box.id}/files.tar").stat().st_size < 200000


@test(users=[USER], each=["bwrap", "landlock"])
def pausing_works_over(backend):
    need("bwrap")
    command, running = sleeper()
    with Server("--backend", backend) as server:
        box = server.create()
        box.sh(f"echo a >~/a; echo b >$TMPDIR/b; {command} >/dev/null 2>&1 &")
        equal([box.call("pause").status, box.call("connect").status], [204, 201])
        assert running() and RESTORED not in box.info()["metadata"]
        equal([box.call("pause", memory=False).status, box.call("connect").status], [204, 201])
        equal((box.sh("cat ~/a $TMPDIR/b"), running()), ("a\nb\n", False))


@test
def sandboxes_outlast_a_restart_and_say_so():
    port = "--listen", f"127.0.0.1:{servers.free_port()}"
    with Server(*port) as server:
        running = server.create(timeout=600, envVars={"A": "b"}, metadata={"c": "d"})
        paused, killed = server.create(), server.create()
        brief, pauses = server.create(), server.create(autoPause=True)
        for box in running, paused, killed, pauses:
            box.sh(f"echo {box.id} >id")
        equal([paused.call("pause").status, killed.call("pause").status], [204, 204])
        killed.kill()
        snapshot = running.call("snapshots", name="kept").json["snapshotID"]
        before = running.info()
        tool = {"name": "exec_command", "arguments": {"cmd": "echo again >>named; cat named"}}
        message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": tool}
        contains(server.request("POST", "/mcp/mine", message).body.decode(), "again")
        for box in brief, pauses:
            box.call("timeout", timeout=1)
    time.sleep(1)
    with Server(*port) as server:
        running, paused, pauses = running.on(server), paused.on(server), pauses.on(server)
        wait_until(lambda: pauses.info()["state"] == "paused" and brief.on(server).info().get("code") == 404)
        after = running.info()
        assert after["metadata"].pop(RESTORED)
        equal(after, before)
        equal(running.sh("cat id; echo $A"), f"{running.id}\nb\n")
        equal([killed.on(server).info()["code"], paused.request("GET", "/files?path=id").status], [404, 502])
        for box in paused, pauses:
            equal((box.call("connect").status, box.sh("cat id")), (201, f"{box.id}\n"))
        equal(server.create(templateID=snapshot).sh("cat id"), f"{running.id}\n")
        contains(server.request("POST", "/mcp/mine", message).body.decode(), "again\\nagain")


@test(users=[USER])
def a_stored_sandbox_opens_under_the_present_policy():
    granted = Path(write("granted/file", "shown\n"))
    with Server(*STATE, "--read", granted.parent, config={"plugins": {"serve": {"templates": {"old": {}}}}}) as server:
        box, orphan = server.create(), server.create(templateID="old")
        equal(box.sh(f"cat {granted}"), "shown\n")
        orphan.sh("echo kept >file")
    with Server(*STATE, "--read", Path.cwd() / "granted", "--hide", granted) as server:
        assert box.on(server).try_sh(f"cat {granted}")[0]["exitCode"]
        equal(orphan.on(server).info()["code"], 404)
    with Server(*STATE, "--read", ".", config={"plugins": {"serve": {"templates": {"old": {}}}}}) as server:
        equal(orphan.on(server).sh(f"cat file; ls {Path.cwd()}/state 2>/dev/null; true"), "kept\n")


@test(users=[USER])
def frozen_sandboxes_give_way_and_a_full_store_loses_nothing():
    with Server("--max-sandboxes", 2, "--max-stored", "3M") as server:
        first, second = server.create(), server.create(autoPause=True)
        first.sh("echo first >file")
        equal([server.try_create().status, first.call("pause").status], [429, 204])
        third = server.create()
        assert RESTORED in first.info()["metadata"]
        equal([first.call("connect").status, first.info()["state"]], [429, "paused"])
        third.kill()
        equal((first.call("connect").status, first.sh("cat file")), (201, "first\n"))

        second.sh("head -c 3M /dev/urandom >large")
        for action in "pause", "snapshots":
            reply = second.call(action)
            equal((reply.status, "max_stored" in reply.json["message"]), (429, True))
        equal((second.sh("wc -c <large"), server.request("GET", "/snapshots").json), ("3145728\n", []))
        second.call("timeout", timeout=0)
        wait_until(lambda: second.info()["state"] == "paused")
        equal(server.try_create().status, 429)
        equal((second.call("connect").status, second.sh("rm large")), (201, ""))
        equal(second.call("pause").status, 204)


@test(users=[USER])
def one_sandbox_that_cannot_be_saved_leaves_the_others_running():
    with Server(*STATE) as server:
        other, deep = server.create(), server.create()
        deep.sh("echo old >file")
    with Server(*STATE) as server:
        deep.on(server).sh("""python3 -c 'import os\nfor _ in range(400): os.mkdir("d" * 200); os.chdir("d" * 200)'""")
        server.process.terminate()
        equal(server.process.wait(), 125)
        server.process.returncode = 0
    with Server(*STATE) as server:
        equal([box.on(server).info()["state"] for box in (other, deep)], ["running", "paused"])
        equal((deep.on(server).call("connect").status, deep.on(server).sh("cat *")), (201, "old\n"))


@test(users=[USER])
def the_state_has_one_server_and_a_version():
    def start():
        return cordon("serve", "--listen", "127.0.0.1:0", *STATE, env=dict(os.environ, CORDON_API_KEY=KEY), timeout=20)

    with Server(*STATE) as server:
        box, damaged, cut = server.create(), server.create(), server.create()
        cut.sh("head -c 1M /dev/urandom >file")
        contains(start().stderr, "another server uses")
    record = Path(f"state/sandboxes/{box.id}/record.json")
    stored = json.loads(record.read_text())
    equal((stored["format"], record.stat().st_mode & 0o77), (1, 0))
    write(record, dict(stored, format=2))
    contains(start().stderr, "a later release")
    write(record, stored)
    write(f"state/sandboxes/{damaged.id}/record.json", "{")
    other = write("state/volumes/unrelated/file", "")
    os.truncate(f"state/sandboxes/{cut.id}/files.tar", 500000)
    with Server(*STATE) as server:
        equal(box.on(server).sh("echo fine"), "fine\n")
        contains(cut.on(server).call("connect").json["message"], "stays stored")
        assert Path(f"state/sandboxes/{damaged.id}/files.tar").exists() and os.path.exists(other)


class Writer(threading.Thread):
    """Adds files to one sandbox, and notes which of them a pause or a snapshot has acknowledged."""

    def __init__(self, box, chance, safe, snapshots):
        super().__init__()
        self.box, self.chance, self.safe, self.snapshots = box, chance, safe, snapshots
        self.files = dict(safe)
        self.fault = None

    def step(self):
        name, text = f"f{self.chance.randrange(10**9)}", self.chance.randbytes(self.chance.choice([3, 99999])).hex()
        replies = [self.box.call("connect"), self.box.request("POST", f"/files?path={name}", text, **BYTES)]
        if replies[-1].status == 200:
            self.files[name] = text
            action = self.chance.choice(["pause", "pause", "snapshots"])
            replies.append(self.box.call(action, memory=self.chance.random() < 0.5))
            if replies[-1].status == 204:
                self.safe.update(self.files)
            if replies[-1].status == 201:
                self.snapshots[replies[-1].json["snapshotID"]] = dict(self.files)
        # A server that is stopping gives these.
        assert all(reply.status in (200, 201, 204, 502, 503) for reply in replies), replies
        return all(reply.status < 500 for reply in replies)

    def run(self):
        try:
            while self.step():
                pass
        except (OSError, http.client.HTTPException):
            pass
        except AssertionError as fault:
            self.fault = fault


def check_files(box, files):
    names = sorted(files)
    assert box.sh(f"cat /dev/null {' '.join(names)}") == "".join(files[name] for name in names)


@test(each=SEEDS)
def kills_at_random_moments_lose_no_acknowledged_file(seed):
    chance = random.Random(seed)
    with Server(*STATE) as server:
        boxes = {server.create(timeout=600): {} for _ in range(2)}
    snapshots, checked = {}, 0
    for ending in ["kill"] * 5 + ["terminate", "both", "both", "kill", None]:
        with Server(*STATE, "--ready", 0) as server:
            for box, safe in boxes.items():
                assert box.on(server).call("connect").status in (200, 201)
                check_files(box.on(server), safe)
            for name in list(snapshots):
                check_files(server.create(templateID=name), snapshots.pop(name))
                checked += 1
            equal(list(Path("state").rglob("*.draft")), [])
            if not ending:
                break
            writers = [
                Writer(box.on(server), random.Random(chance.random()), safe, snapshots) for box, safe in boxes.items()
            ]
            for writer in writers:
                writer.start()
            time.sleep(chance.uniform(0.02, 0.2))
            if ending != "kill":
                server.process.terminate()
                time.sleep(chance.uniform(0, 0.02))
            if ending != "terminate":
                server.process.kill()
            server.process.wait()
            for writer in writers:
                writer.join()
                assert not writer.fault, writer.fault
                # A server that stops by itself also saves what was only written.
                if server.process.returncode == 0:
                    writer.safe.update(writer.files)
    assert checked and all(boxes.values())


main()
