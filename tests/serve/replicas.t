#!/usr/bin/python3
"""Two replicas of `cordon serve` answer as one. tests/system/replicas.t has all the clients' cases, and a cluster."""
import copy
import http.client
import http.server
import os
import select
import signal
import sys
import threading
import time

sys.path.insert(0, os.path.dirname(os.path.realpath(__file__)) + "/../lib")
from replicas import Replicas, in_front_of, options
from serving import BYTES, KEY, Server, chunk, copy_clients, frame, node, sleeper, start_frame

import servers
from tap import ROOT, USER, contains, cordon, data, equal, main, test, wait_until

copy_clients()
MARK = "E2b-Replica-Mark"
ECHO = {"jsonrpc": "2.0", "id": 1, "method": "tools/call"}
ECHO["params"] = {"name": "exec_command", "arguments": {"cmd": "echo x >>marks; wc -l <marks"}}


def ids(server):
    return [each["sandboxID"] for each in server.sandboxes()]


def is_unavailable(reply, *parts):
    equal(reply.status, 503)
    contains(reply.body.decode(), *parts)


def start_is_refused(flags, *parts, key=KEY):
    variables = dict(os.environ, **({"CORDON_API_KEY": key} if key else {}))
    done = cordon("serve", "--ready", 0, *flags, env=variables, timeout=30)
    equal(done.returncode, 125)
    contains(done.stderr, *parts)


@test(users=[USER], each=["sdk.mjs ports files", "state.mjs snapshots"])
def the_official_client_works_through_the_wrong_replica(cases):
    with Replicas() as replicas:
        node(in_front_of(replicas), *cases.split())


@test
def lists_cover_both_in_one_order():
    with Replicas() as (first, second):
        made = [server.create(metadata={"n": str(n % 2)}) for n, server in enumerate([first, second, second, first])]
        order = [box.id for box in sorted(made, key=lambda box: (box.detail["startedAt"], box.id))]
        equal((ids(first), ids(second)), (order[::-1], order[::-1]))
        for query, wanted in ("", order[::-1]), ("&order=asc", order):
            seen, token = [], ""
            for server in first, second, first, second:
                page = server.request("GET", f"/v2/sandboxes?limit=1&nextToken={token}{query}")
                seen += [each["sandboxID"] for each in page.json]
                token = page.headers["X-Next-Token"]
            equal((seen, token), (wanted, None))
        odd = first.request("GET", "/v2/sandboxes?metadata=n%3D1").json
        equal({each["sandboxID"] for each in odd}, {made[1].id, made[3].id})
        equal(first.request("GET", "/v2/sandboxes?startedAfter=x").status, 400)
        equal(
            set(first.request("GET", f"/sandboxes/metrics?sandbox_ids={','.join(order)}").json["sandboxes"]), {*order}
        )
        status = second.request("GET", "/cordon/status").json
        equal((status["count"], len(status["sandboxes"]), status["tenants"][0]["max_sandboxes"]["taken"]), (4, 4, 4))


@test(users=[USER])
def an_idempotency_key_holds_through_both():
    def create(server, key):
        headers = {"X-API-Key": KEY, "Idempotency-Key": key}
        return server.request("POST", "/v2/sandboxes", {"templateID": "base"}, headers).json["sandboxID"]

    with Replicas() as (first, second):
        equal([create(first, key) for key in "ab"], [create(second, key) for key in "ab"])


@test(users=[USER])
def tools_names_volumes_and_secrets_are_the_same_through_both():
    with Replicas("--allow-host", "a.example.test") as (first, second):
        box = second.create()
        headers = {"X-API-Key": KEY, "E2b-Sandbox-Id": box.id}
        equal(first.request("POST", "/v1/tools/exec_command", {"cmd": "echo 1 >marks"}, headers).status, 200)
        for server, name, count in (first, box.id, 2), (second, "mine", 1), (first, "mine", 2):
            contains(server.request("POST", f"/mcp/{name}", ECHO).json["result"]["content"][0]["text"], str(count))
        equal(len(ids(first)), 2)

        volume = second.request("POST", "/volumes", {"name": "data"}).json
        second.create(volumeMounts=[{"name": "data", "path": "/mnt/data"}]).sh("echo kept >/mnt/data/file")
        token = {"Authorization": f"Bearer {volume['token']}"}
        path = f"/volumecontent/{volume['volumeID']}/file?path=/file"
        equal([server.request("GET", path, None, token).body for server in (first, second)], [b"kept\n"] * 2)

        rules = {"a.example.test": [{"transform": {"headers": {"A": "${e2b.secrets.token}"}}}]}
        contains(second.try_create(network={"rules": rules}).json["message"], "no secret 'token'")
        equal(second.request("POST", "/secrets", {"name": "token", "value": "made-up-value"}).status, 201)
        later = second.create(network={"rules": {}})
        equal(second.request("PUT", f"/sandboxes/{later.id}/network", {"rules": rules}).status, 204)


@test(users=[USER])
def the_owner_judges_a_call_before_its_body_is_sent():
    with Replicas("--max-upload", "4M") as (first, second):
        box = second.create().on(first)
        for headers, size, status in (box.at(49983), 1 << 30, b"401"), (box.headers, 1 << 30, b"413"):
            with first.raw("POST", "/files?path=a", {**headers, "Content-Length": size}) as connection:
                contains(connection.recv(99), status)
        equal(box.request("POST", "/files?path=a", iter([b"x" * (1 << 20)] * 5), **BYTES).status, 413)
        equal(box.request("POST", "/files?path=a", iter([b"x" * (1 << 20)] * 3), **BYTES).status, 200)
        headers = {**box.headers, "Content-Type": "application/octet-stream", "Transfer-Encoding": "chunked"}
        first.raw("POST", "/files?path=a", headers, b"4\r\nhalf\r\n").close()
        equal(box.sh("wc -c <a"), f"{3 << 20}\n")


@test(users=[USER])
def only_a_stream_of_input_that_the_owner_takes_may_be_silent():
    def begin(headers):
        start = frame({"start": {"process": {"tag": "cat"}}})
        headers = {**headers, "Transfer-Encoding": "chunked"}
        return first.raw("POST", "/process.Process/StreamInput", headers, chunk(start))

    with Replicas("--client-timeout", "500ms") as (first, second):
        box = second.create()
        held = second.raw("POST", "/process.Process/Start", {**box.headers, "Transfer-Encoding": "chunked"})
        held.sendall(chunk(start_frame("cat >got", stdin=True, tag="cat")) + chunk(b""))
        contains(held.recv(99), b" 200 ")
        # To a sandbox's own port, that path is an upload like any other.
        visitor = box.at(80, **{"E2B-Traffic-Access-Token": box.detail["trafficAccessToken"]})
        with held, begin(box.headers) as taken, begin(box.at(49983)) as silent, begin(visitor) as slow:
            for _ in range(100):
                if select.select([slow], [], [], 0.1)[0]:
                    break
                slow.send(chunk(b" "))
            equal([select.select([each], [], [], 10)[0] for each in (silent, slow)], [[silent], [slow]])
            taken.sendall(chunk(frame({"data": {"input": {"stdin": "YQ=="}}})))
            wait_until(lambda: box.sh("cat got") == "a")


@test(users=[USER])
def only_a_replica_can_speak_as_one():
    with Replicas() as (first, second):
        box = second.create()
        for mark in "", "passed:", "asked-:" + "0" * 64:
            for server in first, second:
                equal(server.request("GET", f"/sandboxes/{box.id}", None, {"X-API-Key": KEY, MARK: mark}).status, 401)
        equal(first.request("GET", f"/sandboxes/{box.id}", None, {}).status, 401)
        for headers, status in ({"X-API-Key": KEY}, 501), (box.headers, 404):
            equal(first.request("GET", "/cordon/replica/template?name=a", None, headers).status, status)
        equal(first.request("GET", f"/sandboxes/z{box.id[1:]}").status, 404)


@test(users=[USER])
def no_key_goes_to_a_stranger_at_a_replicas_address_and_no_call_goes_round():
    heard = []

    class Stranger(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            heard.append(str(self.headers))
            self.wfile.write(b"HTTP/1.1 204 OK\r\nE2b-Replica-Proof: 2:" + b"0" * 64 + b"\r\n\r\n")

        do_GET = do_HEAD

    ports = [servers.free_port(), servers.free_port()]
    path = f"/sandboxes/{'b' * 20}"
    with Server(*options(ports, 0)) as first:
        with http.server.HTTPServer(("127.0.0.1", ports[1]), Stranger) as stranger:
            threading.Thread(target=stranger.handle_request).start()
            is_unavailable(first.request("GET", path), "another key")
        assert heard and KEY not in "".join(heard)
        # Each of these takes the other for replica 1.
        with Server(*options(ports[::-1], 0), "--state", "other"):
            is_unavailable(first.request("GET", path), "--replica-index")


@test(users=[USER])
def one_is_killed_the_other_goes_on_and_the_first_comes_back():
    replicas = Replicas()
    with replicas as (first, second):
        own, saved, unsaved = first.create(), second.create().on(first), second.create().on(first)
        saved.sh("echo kept >file")
        equal(saved.call("pause").status, 204)
        command, is_running = sleeper()
        connection, stream = unsaved.begin(command)
        second.process.send_signal(signal.SIGSTOP)
        start = time.monotonic()
        is_unavailable(saved.call("connect"), "replica 1", "timed out")
        assert time.monotonic() - start < 20
        second.process.kill()
        second.process.wait()
        try:
            stream.read()
        except http.client.IncompleteRead:
            wait_until(lambda: not is_running())
        else:
            raise AssertionError("a stream that was cut seemed whole")

        for reply in saved.call("connect"), first.request("GET", "/sandboxes"), saved.request("GET", "/health"):
            is_unavailable(reply, "replica 1", "refused")
        start = saved.request(
            "POST", "/process.Process/Start", start_frame(":"), Content_Type="application/connect+json"
        )
        equal(start.frames[0]["error"]["code"], "internal")
        status = first.request("GET", "/cordon/status").json
        equal((status["count"], "Replica 1" in status["problem"]), (1, True))
        equal((own.sh("echo on"), first.create().sh("echo new")), ("on\n", "new\n"))
        equal(first.request("GET", "/health").status, 200)

        replicas.start(1)
        equal((saved.call("connect").status, saved.sh("cat file")), (201, "kept\n"))
        equal((unsaved.call("connect").status, len(ids(first))), (404, 3))


@test(users=[USER])
def a_replica_stops_in_good_order_under_the_calls_that_it_passes():
    with Replicas() as (first, second):
        box = second.create()
        answer = r"HTTP/1.1 101 OK\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\r\n"
        program = f"""import socket
listener = socket.create_server(("", 80)); open("up", "w")
client = listener.accept()[0]; client.recv(9999); client.send(b"{answer}"); client.recv(1)"""
        held = box.on(first).begin(f"python3 -c '{program}'")
        wait_until(lambda: box.sh("ls"))
        with first.raw("GET", "/", box.at(80, Connection="Upgrade", Upgrade="websocket")) as tunnel:
            contains(tunnel.recv(999), b" 101 ")
            first.process.terminate()
            equal(first.process.wait(30), 0)
        held[0].close()
        equal(box.sh("echo on"), "on\n")
        is_unavailable(second.try_create(templateID="saved"), "replica 0")
        is_unavailable(box.call("snapshots"), "replica 0")
        equal(second.create().sh("echo new"), "new\n")


@test(users=[ROOT])
def tenants_stay_apart_and_their_quotas_hold_for_both_together():
    keys = {name: data("serve", "--new-key") for name in ("ann", "bob")}
    tenants = {name: {"keys": key["hash"], "max_sandboxes": 3} for name, key in keys.items()}

    def as_tenant(name, server):
        view = copy.copy(server)
        view.key = keys[name]["key"]
        return view

    with Replicas("--memory", "64M", "--disk", "16M", config={"plugins": {"serve": {"tenants": tenants}}}) as both:
        ann, bob = ([as_tenant(name, server) for server in both] for name in keys)
        box = ann[1].create()
        box.sh("echo private >file")
        equal(box.on(both[0]).call("snapshots", name="saved").status, 201)
        equal([server.create(templateID="saved").sh("cat file") for server in (ann[1], ann[1])], ["private\n"] * 2)
        equal([(server.try_create().status, len(ids(server))) for server in ann], [(429, 3)] * 2)
        for server in *bob, *both:
            equal((ids(server), server.request("GET", "/snapshots").json), ([], []))
            equal(server.try_create(templateID="saved").status, 404)
        for server in bob:
            equal(server.request("DELETE", f"/sandboxes/{box.id}").status, 404)
            equal(server.request("GET", "/cordon/status").json["count"], 0)
            equal(server.request("GET", f"/sandboxes/metrics?sandbox_ids={box.id}").json["sandboxes"], {})


@test(users=[USER])
def settings_and_states_that_would_lose_something_are_refused():
    ports = [servers.free_port() for _ in range(3)]
    first = options(ports[:2], 0)
    start_is_refused(["--replicas", "a.example.test", "--replica-index", 0], "HOST:PORT")
    start_is_refused([*first, "--replicas", f"127.0.0.1:{ports[0]}"], "twice")
    start_is_refused([*first, "--replica-index", 2], "--replica-index")
    start_is_refused(["--replicas", "127.0.0.1:1"], "--replica-index")
    start_is_refused(first, "same key", key=None)
    start_is_refused([*first, "--tls-cert", servers.IDENTITY.certificate, "--tls-key", servers.IDENTITY.key], "plain")
    with Server(*first) as server:
        start_is_refused(options(ports, 2), "replica 0 does not know of replica 2")
        server.request("POST", "/volumes", {"name": "data"})
    start_is_refused([*options(ports, 1), "--state", "state0"], "only replica 0")
    with Server("--state", "alone") as server:
        server.create()
    start_is_refused([*first, "--state", "alone"], "sandboxes that replica 0 did not make")


main()
