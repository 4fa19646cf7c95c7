#!/usr/bin/python3
"""Metadata, metrics, logs, the network, root and builds in `cordon serve`. The client's side is in api.mjs."""
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.insert(0, os.path.dirname(os.path.realpath(__file__)) + "/../lib")
from debian import make_image
from serving import BYTES, Server, chunk, copy_clients, frame, node, start_frame

import servers
from tap import USER, contains, equal, main, test, wait_until

copy_clients()
NAMES = [f"{name}.example.test" for name in "abc"]


def allowing(port, **more):
    allow = [f"{name}:{port}" for name in NAMES[:2]]
    return {"network": {"allow": allow, "resolve": dict.fromkeys(NAMES, "127.0.0.1"), **more}}


@test(each=["metadata", "metrics", "inbound"], users=[USER])
def the_official_client_works_for(case):
    with Server() as server:
        node(server.url, "api.mjs", case)


@test(users=[USER])
def the_network_changes_within_the_operators_policy():
    port = servers.nginx().http
    with Server(config=allowing(port)) as server:
        node(server.url, "api.mjs", "network", HTTP=str(port))
    with Server("--network", "all") as server:
        path = f"/sandboxes/{server.create().id}/network"
        contains(server.request("PUT", path, {"allow_internet_access": False}).json["message"], "--allow-host")
        equal(server.request("PUT", path, {}).status, 204)


@test(users=[USER])
def a_sandboxs_own_proxy_carries_what_is_allowed():
    port, socks, closed = servers.nginx().http, servers.microsocks("ann", "made-up-value"), servers.free_port()
    config = allowing(port)
    config["network"]["allow"] += [f"127.0.0.1:{socks.port}", f"127.0.0.1:{closed}"]
    with Server("--audit", "audit.log", config=config) as server:
        node(server.url, "api.mjs", "proxy", HTTP=str(port), SOCKS=str(socks.port), CLOSED=str(closed))
    equal(socks.log().count(f"127.0.0.1:{port}"), 3)
    assert "made-up-value" not in Path("audit.log").read_text()
    config["secrets"] = [{"env": "TOKEN", "hosts": [NAMES[0]], "from": {"value": "made-up-value"}}]
    with Server(config=config) as server:
        contains(server.try_create(network={"egressProxy": {"address": "a:1"}}).json["message"], "operator's secrets")


@test(users=[USER])
def a_member_given_twice_does_not_outlast_its_replacement():
    def create(network):
        return server.request("POST", "/v2/sandboxes", '{"templateID": "base", "network": {%s}}' % network)

    port = servers.nginx().http
    a, proxy = f"{NAMES[0]}:{port}", f'"address": "{NAMES[1]}:{port}"'
    with Server(config=allowing(port)) as server:
        box = server.box(create('"denyOut": [], "denyOut": []').json)
        equal(server.request("PUT", f"/sandboxes/{box.id}/network", {"denyOut": ["0.0.0.0/0"]}).status, 204)
        equal(box.sh(f"curl -sm9 {a}; :"), "")
        shown = create('"egressProxy": {%s, "username": "a", "password": "b", "password": "c"}' % proxy)
        equal(list(shown.json["network"]["egressProxy"]), ["address", "username"])
        # The second would be the policy by which the server dials the proxy.
        refused = create('"egressProxy": {%s, "network": {}, "network": {"mode": "all"}}' % proxy)
        equal(refused.status, 400)
        contains(refused.json["message"], "`egressProxy.network`")


@test(users=[USER])
def a_host_with_rules_for_requests_is_no_proxy():
    address = f"127.0.0.1:{servers.free_port()}"
    with Server(config={"network": {"allow": [{"host": address, "methods": "GET"}]}}) as server:
        refused = server.try_create(network={"egressProxy": {"address": address}})
        equal(refused.status, 403)
        contains(refused.json["message"], "methods or paths")


@test(users=[USER])
def a_change_of_proxy_cuts_the_open_connections():
    port, socks = servers.nginx().http, servers.microsocks("ann", "made-up-value")
    config = allowing(port)
    config["network"]["allow"].append(f"127.0.0.1:{socks.port}")
    proxy = {"egressProxy": {"address": f"127.0.0.1:{socks.port}", "username": "ann", "password": "made-up-value"}}
    program = f"""import http.client, os, time
client = http.client.HTTPConnection("{NAMES[0]}", {port})
def get(): client.request("GET", "/"); client.getresponse().read()
get(); open("open", "w")
while not os.path.exists("changed"): time.sleep(0.01)
try: get(); print("kept")
except OSError: print("cut")"""
    with Server(config=config) as server, ThreadPoolExecutor(1) as thread:
        box = server.create()
        for network, wanted in (proxy, "cut\n"), (proxy, "kept\n"), ({}, "cut\n"):
            outcome = thread.submit(box.sh, f"python3 -c '{program}'")
            wait_until(lambda: box.sh("ls"))
            status = server.request("PUT", f"/sandboxes/{box.id}/network", network).status
            box.sh("touch changed")
            equal((status, outcome.result()), (204, wanted))
            box.sh("rm open changed")


@test(users=[USER])
def dns_servers_are_refused_since_none_would_be_asked():
    with Server() as server:
        network = {"dnsServers": ["127.0.0.1"]}
        path = f"/sandboxes/{server.create(network={'dnsServers': []}).id}/network"
        for reply in server.try_create(network=network), server.request("PUT", path, network):
            equal(reply.status, 400)
            contains(reply.json["message"], "does not support `network.dnsServers`")


@test(users=[USER])
def input_goes_in_as_it_is_streamed():
    def answer(*parts):
        return box.request("POST", "/process.Process/StreamInput", b"".join(parts)).frames

    with Server() as server:
        box = server.create()
        box.request("POST", "/files?path=got", "", **BYTES)
        held = server.raw("POST", "/process.Process/Start", {**box.headers, "Transfer-Encoding": "chunked"})
        held.sendall(chunk(start_frame("cat >got", stdin=True, tag="cat")) + chunk(b""))
        wait_until(lambda: box.request("POST", "/process.Process/List", {}).json["processes"])
        start, data = frame({"start": {"process": {"tag": "cat"}}}), frame({"data": {"input": {"stdin": "YQ=="}}})
        stream = server.raw("POST", "/process.Process/StreamInput", {**box.headers, "Transfer-Encoding": "chunked"})
        for part, got in (start + data + data[:3], "a"), (data[3:] + frame({"keepalive": {}}), "aa"):
            stream.sendall(chunk(part))
            wait_until(lambda: box.sh("cat got") == got)
        equal(answer(start, data), [{}, {}])
        absent = frame({"start": {"process": {"tag": "absent"}}})
        for parts, code in ([absent, data], "not_found"), ([data], "invalid_argument"), ([], "invalid_argument"):
            equal(answer(*parts)[0]["error"]["code"], code)
        for rest in data[:-1], frame(b"{"), frame({}):
            equal(answer(start, rest)[0]["error"]["code"], "invalid_argument")
        wait_until(lambda: box.sh("cat got") == "aaa")


@test(users=[USER])
def a_repeated_idempotency_key_makes_no_second_sandbox():
    def create(server, **more):
        headers = {"X-API-Key": server.key, "Idempotency-Key": "once"}
        return server.request("POST", "/v2/sandboxes", {"templateID": "base", **more}, headers)

    with Server("--state", "state") as server, ThreadPoolExecutor(8) as threads:
        (first,) = {reply.json["sandboxID"] for reply in threads.map(create, [server] * 8)}
        server.box(create(server).json).call("fork")
        equal((create(server, timeout=9).status, len(server.sandboxes())), (409, 2))
    with Server("--state", "state") as server:
        equal(create(server).json["sandboxID"], first)


@test(users=[USER])
def a_narrowed_network_outlasts_a_crash_and_the_operators_secrets_follow_it():
    origin = servers.nginx()
    a, b = (f"{name}:{origin.https}" for name in NAMES[:2])
    config = allowing(origin.https, ca_file=servers.CA_FILE)
    config["secrets"] = [{"env": "TOKEN", "hosts": [a], "from": {"value": "made-up-value"}}]
    fetch = f'for host in {a} {b}; do curl -sm9 -H "Authorization: $TOKEN" https://$host; done; :'
    with Server("--state", "state", config=config) as server:
        box = server.create()
        equal([box.call("pause").status, box.call("connect").status], [204, 201])
        for network, answers in ({"allowOut": [b], "denyOut": ["0.0.0.0/0"]}, 1), ({}, 2), ({"denyOut": [NAMES[0]]}, 1):
            equal(server.request("PUT", f"/sandboxes/{box.id}/network", network).status, 204)
            equal(box.sh(fetch), "hello\n" * answers)
        wait_until(lambda: len(origin.log()) == 4)
        equal(["made-up-value" in line for line in origin.log()], [False, True, False, False])
        server.process.kill()
        server.process.wait()
    with Server("--state", "state", config=config) as server:
        equal((box.on(server).call("connect").status, box.on(server).sh(fetch)), (201, "hello\n"))


@test(users=[USER])
def rules_set_headers_from_secrets_that_never_go_in():
    origin = servers.nginx('location /echo { echo "$http_authorization|$http_x_note"; }')
    with Server("--audit", "audit.log", config=allowing(origin.https, ca_file=servers.CA_FILE)) as server:
        node(server.url, "api.mjs", "headers", HTTPS=str(origin.https))
        logs = server.request("GET", f"/v2/sandboxes/{server.sandboxes()[0]['sandboxID']}/logs").body.decode()
    sent = [line.partition("Bearer ")[2] for line in origin.log() if "Bearer" in line]
    equal(sent, ["first-made-up-value", "second-value"])
    contains(logs, "policy")
    assert "-value" not in logs + Path("audit.log").read_text()


@test(users=[USER])
def logs_have_commands_and_denials():
    with Server("--allow-host", "a.example.test") as server:
        box = server.create()
        box.try_sh("exit 3")
        box.try_sh("curl -s b.example.test")

        def messages(query=""):
            return [
                each["message"] for each in server.request("GET", f"/v2/sandboxes/{box.id}/logs?{query}").json["logs"]
            ]

        equal(messages()[:2], ["start sh -c exit 3", "end sh -c exit 3: exited, status 3"])
        equal(messages("direction=backward&limit=2"), messages()[:-3:-1])
        equal((messages("search=exit%203"), messages("cursor=99999999999999")), (messages()[:2], []))
        assert messages("level=warn") and all(each.startswith("deny b.example.test") for each in messages("level=warn"))
        first = server.request("GET", f"/sandboxes/{box.id}/logs").json
        equal([each["line"] for each in first["logs"]], messages())
        latest = server.request("GET", f"/sandboxes/metrics?sandbox_ids={box.id},absent").json["sandboxes"]
        equal(list(latest), [box.id])
        equal([box.call("pause", memory=False).status, box.call("connect").status], [204, 201])
        contains(messages("level=warn")[0], "none of the processes")


@test
def root_installs_packages_in_an_image():
    with Server("--image", make_image(), "--user", "root") as server:
        node(server.url, "api.mjs", "root")


@test(users=[USER])
def templates_are_built_from_an_image_and_steps():
    image = make_image()
    flags = "--state", "state", "--images", "/*", "--images", "*.example.test/allowed"
    with Server(*flags, "--images", image) as server:
        node(server.url, "api.mjs", "builds", IMAGE=image)
        equal(
            sorted(each["names"][0] for each in server.request("GET", "/templates").json), ["docker", "mine", "plain"]
        )
        for box in server.sandboxes():
            server.request("DELETE", f"/sandboxes/{box['sandboxID']}")
    with Server(*flags, "--images", image) as server:
        equal(server.create(templateID="mine").sh("sample"), "installed\n")
    with Server(*flags) as server:
        equal(server.try_create(templateID="mine").status, 403)


@test(users=[USER])
def a_build_obeys_the_tool_rules_and_ends_with_the_server():
    def start(server):
        made = server.request("POST", "/v3/templates", {"name": "slow"}).json
        path = f"/templates/{made['templateID']}/builds/{made['buildID']}"
        order = {"fromTemplate": "base", "steps": [{"type": "RUN", "args": ["echo begun; sleep 999"]}]}
        return server.request("POST", f"/v2{path}", order).status, f"{path}/status"

    with Server(config={"tools": {"deny": ["exec_command"]}}) as server:
        equal(start(server)[0], 403)
        equal(server.request("PUT", "/cordon/uploads/a/b", "data", {}).status, 401)
    with Server() as server:
        status, path = start(server)
        wait_until(lambda: "begun" in server.request("GET", path).json["logs"])
        equal((status, server.sandboxes()), (202, []))


main()
