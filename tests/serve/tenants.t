#!/usr/bin/python3
"""Tenants of `cordon serve` cannot see, reach or starve each other. Also /metrics, /health and the status calls."""
import copy
import ctypes
import os
import re
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path

sys.path.insert(0, os.path.dirname(os.path.realpath(__file__)) + "/../lib")
import engine
import serving
from serving import KEY, Server

import servers
from tap import PREFIX, ROOT, USER, Skip, contains, cordon, data, equal, host, main, test, wait_until, write

SMALL = "--memory", "64M", "--disk", "16M"
SPIN = "timeout 1.5 sh -c 'while :; do :; done'"


def with_tenants(*flags, **tenants):
    """Starts a server. Returns it, and for each tenant a copy that sends its key."""
    keys = {name: data("serve", "--new-key") for name in tenants}
    settings = {name: {"keys": keys[name]["hash"], **tenants[name]} for name in tenants}
    server = Server(*SMALL, *flags, config={"plugins": {"serve": {"tenants": settings}}})
    views = [copy.copy(server) for _ in tenants]
    for view, name in zip(views, tenants):
        view.key = keys[name]["key"]
    return server, *views


def own_disks(*names):
    """A small file system for each name, which only this test sees."""
    assert ctypes.CDLL(None).unshare(engine.CLONE_NEWNS) == 0
    host("mount", "--make-rprivate", "/")
    for name in names:
        os.mkdir(name)
        host("mount", "-t", "tmpfs", "-o", "size=4M", name, name)
    return [str(Path(name).absolute()) for name in names]


def metrics(server):
    lines = server.request("GET", "/metrics").body.decode().splitlines()
    described = {line.split()[2] for line in lines if line.startswith("# TYPE")}
    series = [re.fullmatch(r'((\w+)(?:\{(?:\w+="[^"]*",?)+\})?) ([\d.]+)', line) for line in lines if line[0] != "#"]
    assert all(each and each[2] in described for each in series), lines
    return {each[1].removeprefix("cordon_"): float(each[3]) for each in series}


@test(users=[ROOT])
def a_tenant_finds_nothing_of_anothers():
    anns, bobs = own_disks("ann", "bob")
    server, ann, bob = with_tenants(ann={"volumes": anns, "templates": {"own": {}}}, bob={"volumes": bobs})
    with server:
        box = ann.create(templateID="own")
        box.sh("echo private >file")
        box.call("snapshots", name="saved")
        volume = ann.request("POST", "/volumes", {"name": "data"}).json["volumeID"]
        ann.request("POST", "/secrets", {"name": "token", "value": "made-up-value"})
        build = ann.request("POST", "/v3/templates", {"name": "built"}).json
        tool = {"name": "exec_command", "arguments": {"cmd": "echo x >>marks; wc -l <marks"}}
        message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": tool}
        rule = {"a.example.test": [{"transform": {"headers": {"A": "${e2b.secrets.token}"}}}]}
        own = f"/sandboxes/{box.id}"
        calls = [("GET", f"{own}{rest}", None) for rest in ("", "/metrics", "/logs")]
        calls += [
            ("POST", f"{own}/{action}", {"timeout": 99}) for action in "timeout snapshots fork pause connect".split()
        ]
        calls += [
            ("PUT", f"{own}/network", {}),
            ("POST", f"/mcp/{box.id}", message),
            ("POST", "/v2/sandboxes", {"templateID": "own"}),
            ("POST", "/v2/sandboxes", {"templateID": "saved"}),
            ("POST", "/v2/sandboxes", {"templateID": "base", "volumeMounts": [{"name": volume, "path": "/v"}]}),
            ("POST", "/v2/sandboxes", {"templateID": "base", "network": {"rules": rule}}),
            ("GET", "/templates/aliases/saved", None),
            ("GET", f"/templates/{build['templateID']}/builds/{build['buildID']}/status", None),
            ("GET", f"/volumes/{volume}", None),
            ("GET", "/secrets/token", None),
            ("DELETE", "/secrets/token", None),
            ("DELETE", "/templates/saved", None),
        ]
        for path in "/v2/sandboxes", "/snapshots", "/templates", "/volumes", "/secrets":
            equal((path, bob.request("GET", path).json, bool(ann.request("GET", path).json)), (path, [], True))
        for call in calls:
            equal((call, bob.request(*call).status in (400, 404), ann.request(*call).status < 300), (call, True, True))
        for name in "E2b-Sandbox-Id", "Mcp-Session-Id":
            equal(bob.request("POST", "/mcp", message, {"X-API-Key": bob.key, name: box.id}).status, 404)
        equal(bob.request("GET", f"/sandboxes/metrics?sandbox_ids={box.id}").json, {"sandboxes": {}})
        for path in "/metrics", "/cordon/status":
            assert "ann" not in bob.request("GET", path).body.decode() and b'"ann"' in server.request("GET", path).body
        # One name, and a sandbox for each.
        for view in ann, bob:
            contains(view.request("POST", "/mcp/same", message).body.decode(), "1\\n")
        equal([bob.request("DELETE", own).status, server.request("DELETE", own).status], [404, 204])
        equal(server.request("GET", "/v2/sandboxes", None, {"X-API-Key": ann.key[:-1] + "x"}).status, 401)


@test(users=[ROOT])
def a_tenant_has_its_own_secrets_and_keeps_its_sandboxes_over_a_restart():
    os.environ.update(OPERATORS="made-up-value-1", ANNS="made-up-value-2")
    keys = [data("serve", "--new-key") for _ in range(3)]
    secret = {"secrets": ["ANNS@a.example.test"]}
    tenants = {
        "ann": {"keys": [keys[0]["hash"], keys[1]["hash"].upper()], "config": secret},
        "bob": {"keys": keys[2]["hash"]},
    }
    flags = *SMALL, "--state", "state", "--secret", "OPERATORS@a.example.test"
    config = {"plugins": {"serve": {"tenants": tenants}}}
    with Server(*flags, config=config) as server:
        boxes = []
        for server.key in KEY, keys[0]["key"], keys[2]["key"]:
            boxes.append(server.create())
        equal([box.sh("echo ${OPERATORS:+operator}${ANNS:+ann}") for box in boxes], ["operator\n", "ann\n", "\n"])
        equal(server.request("POST", "/volumes", {"name": "data"}).status, 403)
    with Server(*flags, config=config) as server:
        for server.key, box in zip([KEY, keys[1]["key"], keys[2]["key"]], boxes):
            equal([each["sandboxID"] for each in server.sandboxes()], [box.id])


@test(users=[ROOT])
def a_tenant_at_its_quota_leaves_the_others_room():
    server, ann, bob, cat = with_tenants(
        ann={"max_memory": "200M", "max_stored": "1M"}, bob={"max_sandboxes": 1}, cat={"max_pids": 600}
    )
    with server:
        first, second, bobs, _ = ann.create(), ann.create(), bob.create(), cat.create()
        for view, name in (ann, "max_memory"), (bob, "max_sandboxes"), (cat, "max_pids"):
            reply = view.try_create()
            equal((reply.status, name in reply.json["message"]), (429, True))
        ann.create(metadata={"cordon.limits.memory": "16M"})
        equal([box.call("pause").status for box in (first, second, bobs)], [204, 429, 204])
        # Its own frozen sandbox gives way, and no other's.
        ann.create()
        equal(["cordon.restored_from" in box.info()["metadata"] for box in (first, bobs)], [True, False])
        server.create()
        figures = metrics(server)
        equal(
            [figures[f'sandboxes{{tenant="ann",state="{state}"}}'] for state in ("running", "frozen", "stored")],
            [3, 0, 1],
        )
        equal(figures['memory_reserved_bytes{tenant="ann"}'], (80 + 80 + 32) << 20)
        equal(figures['requests_total{tenant="bob",result="over_quota"}'], 1)


@test(users=[ROOT])
def a_tenants_volumes_fill_only_its_own_disk():
    anns, bobs = own_disks("ann", "bob")
    server, ann, bob = with_tenants("--read", ".", ann={"volumes": anns, "max_memory": "120M"}, bob={"volumes": bobs})
    with server:
        volumes = [view.request("POST", "/volumes", {"name": "data"}).json for view in (ann, bob)]
        full, other = (view.create(volumeMounts=[{"name": "data", "path": "/v"}]) for view in (ann, bob))
        contains(full.try_sh("head -c 5M /dev/zero >/v/large")[1], "No space left")
        equal(other.sh(f"head -c 3M /dev/zero >/v/large; find {anns} {bobs} -name large 2>/dev/null; :"), "")
        # These calls work also with no room for a second sandbox of the usual size.
        path, token = f"/volumecontent/{volumes[0]['volumeID']}", {"Authorization": f"Bearer {volumes[0]['token']}"}
        contains(ann.request("PUT", f"{path}/file?path=more", "x", token).json["message"], "space")
        equal(ann.request("DELETE", f"{path}/path?path=large", None, token).status, 204)
        equal(ann.request("PUT", f"{path}/file?path=more", "x", token).status, 201)
        full.kill()
        equal((ann.request("DELETE", "/volumes/data").status, os.listdir(anns)), (204, []))
    keys = [data("serve", "--new-key")["hash"] for _ in range(2)]
    contains(start_with({"ann": {"keys": keys[0], "volumes": os.getcwd()}}), "ann.volumes", "mount a file system")
    contains(start_with({key[-8:]: {"keys": key, "volumes": anns} for key in keys}), "mount a file system")


@test(users=[ROOT])
def a_tenants_snapshots_take_only_so_much_of_the_servers_memory():
    server, ann, bob = with_tenants(ann={}, bob={})
    with server:
        box = ann.create(envVars={f"V{number}": "x" * 100000 for number in range(10)})
        replies = [box.call("snapshots") for _ in range(35)]
        equal([replies[30].status, replies[-1].status, bob.create().call("snapshots").status], [201, 429, 201])
        equal(ann.request("DELETE", f"/templates/{replies[0].json['snapshotID']}").status, 204)
        equal(box.call("snapshots").status, 201)


@test(users=[ROOT])
def many_busy_sandboxes_get_no_more_processor_than_another_tenants_one():
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    server, ann, bob = with_tenants(ann={}, bob={})
    with server:
        boxes = [bob.create(), *(ann.create() for _ in range(8))]
        used = {}

        def spin(box):
            used[box] = float(box.sh(f'bash -c "TIMEFORMAT=%U; time {SPIN}" 2>&1; :'))

        threads = [threading.Thread(target=spin, args=[box]) for box in boxes]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        # By itself, the kernel would give it a ninth.
        assert used[boxes[0]] > sum(used.values()) / 4, used.values()
    left = f"cpu*/**/cordon-{server.process.pid}-*"
    cordon("run", "--cpus", 1, "--", "true")
    equal(list(Path("/sys/fs/cgroup").glob(left)), [])


@test(users=[ROOT])
def a_tenants_requests_take_only_its_part_of_the_server():
    server, ann, bob = with_tenants("--max-connections", 48, ann={}, bob={})
    with server:
        boxes = [ann.create(), ann.create()]
        streams = [box.begin("sleep 99") for box in boxes for _ in range(8)]
        equal([ann.try_create().status, bob.try_create().status, len(streams)], [429, 201, 16])


def start_with(tenants, *flags):
    config = write("config.json", {"plugins": {"serve": {"tenants": tenants}}})
    done = cordon("serve", "--listen", "127.0.0.1:0", "--config", config, *flags, timeout=20)
    equal(done.returncode, 125)
    return done.stderr


@test(users=[ROOT])
def tenants_are_refused_where_they_could_not_be_kept_apart():
    new = data("serve", "--new-key")
    one = {"ann": {"keys": new["hash"]}}
    os.mkdir("shared")
    contains(start_with(one, "--backend", "landlock"), "namespace or bwrap")
    contains(start_with(one, "--network", "all"), "reach each other")
    contains(start_with(one, "--write", "shared"), "every tenant would share")
    contains(start_with(one, "--disk", "0"), "no limit")
    contains(start_with({"ann": {**one["ann"], "config": {"network": "all"}}}), "the tenant ann", "reach each other")
    contains(start_with({"ann": {**one["ann"], "max_memory": "1000T"}}), "max_memory", "more than")
    contains(start_with({**one, "bob": one["ann"]}), "given twice")
    message = start_with({"ann": {"keys": new["key"]}})
    assert "--new-key" in message and new["key"] not in message


@test(users=[USER])
def tenants_are_refused_without_a_cgroup():
    if "memory" not in data("run", "--", "true")["enforced"]:
        contains(start_with({"ann": {"keys": data("serve", "--new-key")["hash"]}}), "cgroup")


@test(users=[ROOT])
def no_sandbox_opens_while_the_machine_is_short_of_memory():
    """The machine is a cgroup of 512M here, which this test fills."""
    own = re.search(r"^\d+:memory:(.*)", Path("/proc/self/cgroup").read_text(), re.M)
    if not own:
        raise Skip("the memory controller is not on cgroup v1")
    group = Path(f"/sys/fs/cgroup/memory{own[1]}/serve-test-{os.getpid()}")
    group.mkdir()
    try:
        (group / "memory.limit_in_bytes").write_text("512M")
        (group / "cgroup.procs").write_text("0")
        with Server() as server:
            box, held = server.create(), []
            while int(re.search(r"total_rss (\d+)", (group / "memory.stat").read_text())[1]) < 484 << 20:
                held.append(b"x" * (2 << 20))
            time.sleep(0.1)
            contains(server.try_create().json["message"], "too little memory")
            held.clear()
            wait_until(lambda: server.try_create().status == 201)
            equal(box.sh("echo on"), "on\n")
    finally:
        (group.parent / "cgroup.procs").write_text("0")
        subprocess.run(["find", group, "-depth", "-type", "d", "-delete"], check=False)


@test(users=[USER])
def health_fails_while_no_sandbox_can_be_opened():
    shutil.copytree(PREFIX, "prefix", symlinks=True)
    serving.CORDON = str(Path("prefix/bin/cordon").absolute())
    (guest,) = Path("prefix").rglob("cordon-guest")
    with Server("--backend", "namespace") as server:
        box = server.create()
        guest.rename("moved")
        reply = server.request("GET", "/health", None, {})
        equal((reply.status, "cordon-guest" in reply.json["message"]), (503, False))
        contains(server.request("GET", "/health").json["message"], "cordon-guest")
        equal((metrics(server)["healthy"], box.request("GET", "/health").status), (0, 204))
        Path("moved").rename(guest)
        wait_until(lambda: server.request("GET", "/health", None, {}).status == 200)
        box.sh("true")
        figures = metrics(server)
        equal([figures[name] for name in ("healthy", 'opens_total{tenant=""}', 'commands_total{tenant=""}')], [1, 1, 1])
        assert 0 < figures['open_seconds_total{tenant=""}'] < 10
        equal(
            [server.request("GET", path, None, {}).status for path in ("/metrics", "/cordon/status", "/")],
            [401, 401, 200],
        )


@test(users=[ROOT])
def only_the_operator_answers_a_question():
    port = servers.nginx().http
    network = {"allow": [f"a.example.test:{port}"], "ask": True, "resolve": {"b.example.test": "127.0.0.1"}}
    server, ann = with_tenants(ann={"config": {"network": network}})
    with server:
        box = ann.create()
        connection, _ = box.begin(f"curl -s b.example.test:{port} >page; touch done")
        (question,) = wait_until(lambda: ann.request("GET", "/cordon/status").json["sandboxes"][0]["questions"])
        path, answer = f"/cordon/sandboxes/{box.id}/answer", {"number": question["number"], "answer": "once"}
        equal(server.request("POST", path, {**answer, "answer": "always"}).status, 400)
        equal([view.request("POST", path, answer).status for view in (ann, server, server)], [403, 204, 404])
        equal(box.sh("until [ -e done ]; do sleep 0.01; done; cat page"), "hello\n")
        connection.close()


main()
