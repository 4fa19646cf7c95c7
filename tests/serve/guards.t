#!/usr/bin/python3
"""Bad requests to `cordon serve` get the protocol's error, and a bystander's sandbox goes on as it was."""
import contextlib
import gzip
import json
import os
import random
import select
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.insert(0, os.path.dirname(os.path.realpath(__file__)) + "/../lib")
from serving import BYTES, KEY, Server, frame, sleeper, start_frame

from tap import CORDON, ROOT, SANITIZE, USER, contains, cordon, equal, host, main, test, wait_until, write

START = "/process.Process/Start"


@contextlib.contextmanager
def beside_a_bystander(*flags):
    with Server(*flags) as server:
        bystander = server.create()
        _, reply = bystander.begin("until [ -e go ]; do sleep 0.1; done; exit 42")
        yield server
        bystander.sh(": >go")
        contains(reply.read(), b"exit status 42")


def refusal(reply, status):
    equal((reply.status, reply.json["code"]), (status, status))
    return reply.json["message"]


def stream_error(reply):
    equal((reply.status, len(reply.frames)), (200, 1))
    return reply.frames[0]["error"]["code"]


@test(users=[USER])
def the_key_is_always_needed():
    with beside_a_bystander() as server:
        box = server.create()
        token = box.headers["X-Access-Token"]
        for headers in {}, {"X-API-Key": ""}, {"X-API-Key": KEY[:-1]}, {"X-API-Key": KEY + "0"}, {"X-API-Key": token}:
            for method, path in ("POST", "/v2/sandboxes"), ("GET", "/sandboxes"), ("DELETE", f"/sandboxes/{box.id}"):
                refusal(server.request(method, path, {"templateID": "base"}, headers), 401)
            for method, path in ("POST", "/mcp"), ("POST", "/v1/tools/list_files"), ("GET", "/openapi.json"):
                reply = server.request(method, path, {}, headers)
                equal((reply.status, reply.json["error"]["code"]), (401, "denied"))
        equal(len(server.request("GET", "/sandboxes", None, {"Authorization": f"Bearer {KEY}"}).json), 2)
        equal(server.request("GET", "/health", None, {}).json, {"status": "ok"})
        assert KEY not in box.sh("env; cat /proc/[0-9]*/environ 2>&1; true")


@test(users=[USER])
def a_key_is_generated_or_read_from_a_file():
    with Server(key=None) as first, Server(key=None) as second:
        assert len(first.key) == 44 and first.key != second.key
        equal(first.sandboxes(), [])
    path = write("shown/key", "\ufeffmine-and-long-enough\r\n")
    with Server("--key-file", path, "--read", "shown", key=None) as server:
        assert "api_key" not in server.said
        server.key = "mine-and-long-enough"
        assert "mine" not in server.create().try_sh(f"cat {path}")[1]


@test(users=[USER])
def a_token_opens_its_own_sandbox_alone():
    with beside_a_bystander() as server:
        mine, other = server.create(), server.create()
        mine.sh("echo private >note")
        for token in other.headers["X-Access-Token"], mine.detail["trafficAccessToken"], KEY, "":
            refusal(mine.request("GET", "/files?path=note", X_Access_Token=token), 401)
            refusal(mine.request("POST", START, start_frame("rm note"), X_Access_Token=token), 401)
        stolen = {"X-Access-Token": other.headers["X-Access-Token"]}
        refusal(server.request("POST", "/execute", {"code": "1"}, mine.at(49999, **stolen)), 401)
        visitor = mine.at(49999, **{"E2B-Traffic-Access-Token": mine.detail["trafficAccessToken"]})
        refusal(server.request("POST", "/execute", {"code": "1"}, visitor), 401)
        equal(server.request("GET", "/contexts", None, visitor).status, 200)
        equal(server.request("POST", "/v1/tools/list_files", {}, {"E2b-Sandbox-Id": mine.id, **stolen}).status, 401)
        equal(mine.request("GET", "/files?path=note").body, b"private\n")
        mine.kill()
        contains(refusal(mine.request("GET", "/health"), 502), "was not found")


@test(users=[USER])
def malformed_bodies_are_refused():
    with beside_a_bystander() as server:
        box = server.create()
        for body in b"{", b"[]", b"\xff", b"[" * 5000, b'{"templateID": "a\\u0000"}', b"{}":
            refusal(server.request("POST", "/v2/sandboxes", body), 400)
        for more in (
            {"timeout": -1},
            {"timeout": 1e30},
            {"timeout": "1"},
            {"metadata": {"a": 1}},
            {"envVars": {"a=b": ""}},
            {"network": "none"},
            {"network": {"denyOut": "0.0.0.0/0"}},
            {"allow_internet_access": "false"},
            {"metadata": {"cordon.limits.memroy": "1G"}},
        ):
            refusal(server.try_create(**more), 400)
        good = start_frame("true")
        for body in b"", good[:-1], good + good, b"\1" + good[1:], frame(b"{"), frame({}), start_frame("", pty={}):
            equal(stream_error(box.request("POST", START, body)), "invalid_argument")
        equal(box.request("POST", "/process.Process/SendInput", {"process": {"pid": 9}}).json["code"], "not_found")
        equal(box.request("POST", "/filesystem.Filesystem/Remove", {}).json["code"], "invalid_argument")
        box.sh("echo old >note; mkfifo pipe")
        form = b'--b\r\nContent-Disposition: form-data; name="file"; filename="note"\r\n\r\nnew\r\n--b--'
        kind = {"Content_Type": "multipart/form-data; boundary=b"}
        for size in range(len(form)):
            refusal(box.request("POST", "/files", form[:size], **kind), 400)
        cut = gzip.compress(b"new")[:-1]
        refusal(box.request("POST", "/files?path=note", cut, Content_Encoding="gzip", **BYTES), 400)
        for path in "note%00x", "pipe", "/dev/zero":
            refusal(box.request("GET", f"/files?path={path}"), 400)
        equal(box.sh("cat note"), "old\n")
        equal((box.request("POST", "/files", form, **kind).status, box.sh("cat note")), (200, "new"))
        equal(len(server.sandboxes()), 2)


@test(users=[USER])
def damaged_requests_always_get_an_answer():
    chance = random.Random(7)
    values = [None, True, -1, 1e300, 2, "", "x", [], [1], {}, {"pid": []}, {"size": {"rows": 1e9}}, {"stdin": "="}]
    names = "process input pty signal path depth source destination watcherId tag stdin".split()
    paths = [f"/process.Process/{name}" for name in "List SendInput CloseStdin SendSignal Update".split()]
    paths += [f"/filesystem.Filesystem/{name}" for name in "Stat MakeDir Move ListDir GetWatcherEvents".split()]
    with beside_a_bystander() as server:
        box = server.create()
        for _ in range(150):
            body = {chance.choice(names): chance.choice(values) for _ in range(4)}
            reply = box.request("POST", chance.choice(paths), body)
            assert reply.status in (200, 400, 404, 409) and isinstance(reply.json, dict), (body, reply)


@test(users=[USER])
def a_list_takes_an_empty_label_and_refuses_a_time_that_is_none():
    with Server() as server:
        server.create(metadata={"a": ""}), server.create(metadata={"a": "b"})
        for query, wanted in ("metadata=a%3D", [{"a": ""}]), ("metadata=%3Db", []):
            equal([each["metadata"] for each in server.request("GET", f"/v2/sandboxes?{query}").json], wanted)
        equal(len(server.request("GET", "/v2/sandboxes?startedAfter=2001-01-01T00:00:00.5Z").json), 2)
        refusal(server.request("GET", "/v2/sandboxes?startedAfter=2001-01-01T00:00:00.5e300Z"), 400)


@test(users=[USER])
def oversized_bodies_are_refused():
    with beside_a_bystander("--max-upload", "1M", "--disk", "2M") as server:
        box, most = server.create(), b"x" * (1 << 20)
        refusal(server.try_create(metadata={"a": most.decode()}), 413)
        equal(box.request("POST", "/files?path=a", most, **BYTES).status, 200)
        refusal(box.request("POST", "/files?path=a", most + b"x", **BYTES), 413)
        refusal(box.request("POST", "/files?path=a", iter([most, b"x"]), **BYTES), 413)
        refusal(box.request("POST", "/files?path=a", gzip.compress(most * 9), Content_Encoding="gzip", **BYTES), 413)
        equal(box.request("GET", "/files?path=a").body, most)
        box.request("POST", "/files?path=b", most, **BYTES)
        refusal(box.request("POST", "/files?path=c", most, **BYTES), 507)
        equal(stream_error(box.request("POST", START, start_frame("true", junk=[0] * 200000))), "resource_exhausted")
        declared = server.raw("POST", START, {**box.headers, "Content-Length": 1 << 40})
        contains(declared.makefile("rb").read(), b"resource_exhausted")


@test(users=[USER])
def a_slow_client_is_dropped():
    with beside_a_bystander("--client-timeout", "500ms") as server:
        silent = socket.create_connection(("127.0.0.1", server.port), timeout=30)
        slow = server.raw("POST", "/v2/sandboxes", {"X-API-Key": KEY, "Content-Length": 1000})
        for _ in range(300):
            if select.select([slow], [], [], 0.1)[0]:
                break
            slow.send(b" ")
        contains(slow.recv(1000), b"408 Request Timeout", b'"code":408')
        equal(silent.recv(1), b"")
        equal(server.create().sh("sleep 0.7; echo a slow command is no slow client")[:6], "a slow")


@test(users=[USER])
def a_client_that_stops_reading_holds_up_no_kill():
    with beside_a_bystander() as server:
        box = server.create()
        box.sh("truncate -s 200M large")
        held = [box.begin("exec head -c 200M /dev/zero"), server.raw("GET", "/files?path=large", box.headers)]
        held[1].recv(1)
        box.kill()
        equal(len(server.sandboxes()), 1)


@test(users=[USER])
def a_full_quota_is_refused_until_there_is_room():
    with beside_a_bystander("--max-sandboxes", 2, "--max-commands", 2, "--max-lifetime", "1h", "--shared") as server:
        box = server.create()
        contains(refusal(server.try_create(), 429), "--max-sandboxes")
        equal(server.request("POST", "/v1/tools/list_files", {}).status, 429)
        held = [box.begin("sleep 99") for _ in range(2)]
        equal(stream_error(box.request("POST", START, start_frame("true"))), "resource_exhausted")
        refusal(server.request("POST", f"/sandboxes/{box.id}/timeout", {"timeout": 3601}), 400)
        box.kill()
        equal((server.create().sh("echo room"), len(held)), ("room\n", 2))


@test(users=[USER])
def one_sandbox_cannot_take_all_of_the_server():
    def pile_up(body, *probe):
        held.append(server.raw("POST", "/files?path=a", headers, body))
        return greedy.request(*probe, **BYTES)

    with Server("--max-upload", "10000B", "--max-connections", 40) as server:
        greedy, other, held = server.create(), server.create(), []
        headers = {**greedy.headers, "Content-Type": "application/octet-stream", "Content-Length": 10000}
        wait_until(
            lambda: b"sandbox has too many uploads" in pile_up(b"x" * 9999, "POST", "/files?path=b", b"xxx").body
        )
        wait_until(lambda: b"sandbox has too many requests" in pile_up(b"", "GET", "/health").body)
        equal(other.request("POST", "/files?path=b", b"x" * 10000, **BYTES).status, 200)
        for connection in held:
            connection.close()
        wait_until(lambda: greedy.request("POST", "/files?path=b", b"x" * 10000, **BYTES).status == 200)


def memory(server, line="RssAnon"):
    """In MiB. The sanitizers' own would drown it."""
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return 0 if SANITIZE else int(status.split(f"{line}:")[1].split()[0]) >> 10


@test(users=[USER])
def requests_and_replies_stay_within_the_servers_memory():
    def is_full(reply):
        return reply.status in (200, 429) and b"raise --max-buffered" in reply.body

    def attempts(server):
        box = server.create()
        box.sh("mkdir many; cd many; seq -f %0200.0f 6000 | xargs touch")
        labelled = server.try_create(metadata={"text": "x" * 900000})
        yield box.request("POST", START, start_frame("true", junk=[0] * 30000))
        yield box.request("POST", START, start_frame("true", junk="x" * (2 << 20)))
        yield box.request("POST", "/filesystem.Filesystem/ListDir", {"path": "many"})
        yield [server.try_create(metadata={"text": "x" * 900000}) for _ in range(2)][-1]
        server.request("DELETE", f"/sandboxes/{labelled.json['sandboxID']}")

    with Server() as server:
        equal([is_full(reply) for reply in attempts(server)], [False] * 4)
    with beside_a_bystander("--max-buffered", "8M") as server:
        equal([is_full(reply) for reply in attempts(server)], [True] * 4)
        box, other = server.create(), server.create()
        probe = "POST", START, start_frame("true", junk="x" * 300000)
        assert not is_full(box.request(*probe))
        # Bodies that never end, of far more than the limit in all.
        before, headers = memory(server), {**box.headers, "Content-Length": 4 << 20}
        held = [server.raw("POST", START, headers, b" " * 1000000) for _ in range(64)]
        held += [server.raw("POST", START, headers, b" " * 200000) for _ in range(8)]
        wait_until(lambda: is_full(box.request(*probe)))
        assert memory(server) - before < 8 + 0.6 * len(held)
        equal((box.sh("echo small"), other.sh("echo other")), ("small\n", "other\n"))
        for connection in held:
            connection.close()
        wait_until(lambda: not is_full(box.request(*probe)))


@test(users=[USER])
def output_waits_in_the_sandbox_while_the_server_has_no_memory_for_it():
    with Server("--max-buffered", "8M") as server:
        box, before = server.create(), memory(server)
        held = [box.begin("head -c 20M /dev/zero >&2 & exec head -c 20M /dev/zero") for _ in range(24)]
        wait_until(lambda: box.sh("ps -o state= -C head | grep -c S; true") == "48\n")
        assert memory(server) - before < 8 + 0.6 * len(held)
        equal(box.sh("seq 300000"), "".join(f"{number + 1}\n" for number in range(300000)))
        cell = {"code": "'x' * 3000000"}, {**box.headers, **box.at(49999)}
        contains(server.request("POST", "/execute", *cell).body, b"ResultTooLarge", b"end_of_execution")


@test(users=[USER])
def a_cut_connection_loses_nothing():
    with beside_a_bystander() as server:
        box = server.create()
        connection, reply = box.begin("until [ -e go ]; do echo noise; sleep 0.02; done; : >finished")
        reply.close()
        connection.close()
        box.sh("echo old >note; truncate -s 200M large")
        headers = {**box.headers, "Content-Type": "application/octet-stream", "Content-Length": 100}
        server.raw("POST", "/files?path=note", headers, b"half").close()
        download = server.raw("GET", "/files?path=large", box.headers)
        download.recv(1)
        download.close()
        wait_until(lambda: box.sh("pgrep -cx cat; true") == "0\n")
        equal(box.sh(": >go; until [ -e finished ]; do sleep 0.02; done; cat note"), "old\n")


@test(users=[USER])
def a_watcher_can_be_polled():
    with Server() as server:
        box = server.create()
        watcher, events = box.request("POST", "/filesystem.Filesystem/CreateWatcher", {"path": "."}).json, []
        box.request("POST", "/filesystem.Filesystem/CreateWatcher", {"path": "/tmp"})
        box.sh("mkdir made")
        poll = "POST", "/filesystem.Filesystem/GetWatcherEvents", watcher
        wait_until(lambda: events.extend(box.request(*poll).json["events"]) or events)
        equal(events, [{"name": "made", "type": "EVENT_TYPE_CREATE"}])
        equal(box.request("POST", "/filesystem.Filesystem/RemoveWatcher", watcher).json, {})
        equal(box.request(*poll).status, 404)
        lines = server.request("POST", "/execute", {"code": "6 * 7"}, {**box.headers, **box.at(49999)}).body
        equal(json.loads(lines.splitlines()[1])["text"], "42")


@test(users=[USER])
def clients_at_once_stay_apart():
    def work(number):
        box = server.create(envVars={"N": str(number)})
        box.request("POST", "/files?path=n", str(number), **BYTES)
        equal(box.sh("cat n; echo +$N"), f"{number}+{number}\n")
        box.kill()

    with Server() as server, ThreadPoolExecutor(32) as pool:
        list(pool.map(work, range(32)))
        equal(server.sandboxes(), [])


@test(each=["terminate", "kill"], users=[ROOT, USER])
def nothing_outlives_the_server(how):
    command, running = sleeper()
    with Server() as server:
        box = server.create()
        box.sh(f"setsid {command} >/dev/null 2>&1 &")
        held = box.begin(command)
        wait_until(running)
        getattr(server.process, how)()
        equal((server.process.wait(), len(held)), (0 if how == "terminate" else -9, 2))
        wait_until(lambda: not running(), 0 if how == "terminate" else 15)


@test(users=[USER])
def bad_settings_stop_the_start():
    junk = write("junk.pem", "junk" * 5)
    with Server() as server:
        for flags, part in (
            (["--listen", f"127.0.0.1:{server.port}"], "already in use"),
            (["--listen", "nowhere"], "HOST:PORT"),
            (["--key-file", write("short", "secret")], "at least 16"),
            (["--max-sandboxes", "0"], "above 0"),
            (["--tls-key", junk], "both"),
            (["--tls-key", junk, "--tls-cert", junk], "PEM"),
            (["--backend", "process"], "cannot enforce"),
            (["--backend", "process", "--unconfined", "--key-file", junk], "protected_paths"),
            (["--publish", "3000"], "a server opens many"),
            (["--lisen", "1"], "--lisen"),
        ):
            done = cordon("serve", "--listen", "127.0.0.1:0", *flags, timeout=30)
            equal((done.returncode, done.stdout), (125, ""))
            contains(done.stderr, part)


@test(users=[USER])
def plain_http_beyond_loopback_is_served_only_on_request():
    script = 'timeout 20 "$0" serve --json --ready 0 "$@" >said 2>&1 & '
    script += "until [ -s said ]; do sleep 0.02; done; cat said; kill $!"
    for flags, part in ([], "--plain-http"), (["--plain-http"], "http://0.0.0.0:"):
        # In a network of its own, nothing can reach it.
        argv = "unshare", "-cn", "sh", "-c", f"rm -f said; {script}; wait", CORDON, *flags, "--listen", "0.0.0.0:0"
        contains(host(*argv), part)


main()
