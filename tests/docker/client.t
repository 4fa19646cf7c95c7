#!/usr/bin/python3
"""What the backend says to an engine and makes of its answers, against a stand-in that starts no container."""
import base64
import hashlib
import http.server
import json
import os
import socket
import socketserver
import sys
import threading
from urllib.parse import parse_qs, urlsplit

sys.path.insert(0, os.path.dirname(os.path.realpath(__file__)) + "/../lib")
from tap import USER, contains, cordon, data, equal, main, refused, test, write

INFO = {"OSType": "linux", "DefaultRuntime": "runc", "MemoryLimit": True, "PidsLimit": True, "CpuCfsQuota": True}
DOCKER = ["--backend", "docker", "--image", "registry.test/a:1"]
once = test(users=[USER])


class Handler(http.server.BaseHTTPRequestHandler):
    def answer(self):
        stand_in, url = self.server.stand_in, urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        key = url.path.rsplit("/", 1)[-1] if "/images/" not in url.path else "pull" if url.query else "image"
        stand_in.calls[key] = {"path": url.path, "query": parse_qs(url.query), "headers": self.headers, "body": body}
        status, reply = stand_in.replies.get(key, (500, {"message": f"the stand-in has no {key}"}))
        self.send_response(status)
        if stand_in.version:
            self.send_header("api-version", stand_in.version)
        for name, value in stand_in.headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write((reply if isinstance(reply, str) else json.dumps(reply)).encode())

    do_GET = do_POST = do_DELETE = answer

    def log_message(self, *_):
        pass


class StandIn:
    """It becomes DOCKER_HOST. A run against it fails at the first call that it has no reply for."""

    def __init__(self, name="sock", version="1.41", **replies):
        self.version, self.calls, self.host = version, {}, f"unix://{os.path.abspath(name)}"
        self.headers = {}
        self.replies = {"_ping": (200, "OK"), "info": (200, INFO), "image": (200, {"Id": "sha256:1"}), **replies}
        server = socketserver.ThreadingUnixStreamServer(name, Handler)
        server.stand_in = self
        threading.Thread(target=server.serve_forever, daemon=True).start()
        os.environ["DOCKER_HOST"] = self.host


def options(**values):
    return ["--config", write("options.json", {"backends": {"docker": values}})]


def survey(*flags):
    return next(row for row in data("backends", *flags)["backends"] if row["name"] == "docker")


@once
def the_version_is_the_lower_of_the_two():
    stand_in = StandIn()
    for stand_in.version, used in ("1.40", "1.40"), ("1.43", "1.43"), ("1.52", "1.44"), ("1.100", "1.44"):
        refused(DOCKER, "the stand-in has no create")
        equal(stand_in.calls["create"]["path"], f"/v{used}/containers/create")
    for stand_in.version, cause in ("1.9", "has API 1.9, and Cordon needs 1.40"), (None, "gave no API version"):
        refused(DOCKER, stand_in.host, cause)


@once
def an_engine_that_is_absent_closed_or_silent_is_named():
    refused(DOCKER, os.environ["DOCKER_HOST"], "No such file", "check that it runs")
    contains(survey()["reason"], "No such file")
    with socket.socket(socket.AF_UNIX) as silent:
        silent.bind("silent")
        flags = DOCKER + options(host=f"unix://{os.getcwd()}/silent", timeout="200ms")
        refused(flags, "/silent", "Connection refused")
        silent.listen()
        refused(flags, "/silent", "did not answer within 0.2 s")
        os.chmod("silent", 0)
        refused(flags, "/silent", "Permission denied", "join the group")


@once
def bad_settings_are_refused():
    StandIn()
    refused(DOCKER + options(host="ssh://me@example.test"), "ssh -L")
    refused(DOCKER + options(host="tcp://"), "tcp://HOST")
    refused(DOCKER + options(host="tcp://127.0.0.1:1", context="a"), "not both")
    refused(DOCKER + options(host="tcp://127.0.0.1:1", tls="absent"), "certificates", "absent")
    refused(DOCKER + options(rout="api"), "route")
    refused(DOCKER + options(route="guest"), "route is 'guest', but the engine")
    refused(["--backend", "docker", "--image", "a/../b"], "does not name an image")


@once
def the_engine_is_found_as_the_docker_command_finds_it():
    engines = {name: StandIn(name, create=(500, name + " was asked")) for name in ("current", "named", "variable")}
    for name in "current", "named":
        meta = {"Name": name, "Endpoints": {"docker": {"Host": engines[name].host}}}
        write(f"~/.docker/contexts/meta/{hashlib.sha256(name.encode()).hexdigest()}/meta.json", meta)
    write("~/.docker/config.json", '\ufeff{\r\n"currentContext": "current"}\r\n')
    os.environ["DOCKER_CONTEXT"] = "named"
    refused(DOCKER, "variable was asked")
    refused(DOCKER + options(context="current"), "current was asked")
    refused(DOCKER + options(host=engines["named"].host), "named was asked")
    refused(DOCKER + options(context="absent"), "no Docker context 'absent'")
    del os.environ["DOCKER_HOST"]
    refused(DOCKER, "named was asked")
    del os.environ["DOCKER_CONTEXT"]
    refused(DOCKER, "current was asked")


@once
def a_limit_that_the_engine_lacks_is_not_claimed():
    stand_in = StandIn()
    assert {"memory", "pids", "cpus"} <= set(survey()["enforces"])
    stand_in.replies["info"] = 200, {**INFO, "MemoryLimit": False, "DefaultRuntime": "kata"}
    equal({"memory", "pids", "cpus"} & set(survey()["enforces"]), {"cpus"})
    stand_in.replies["info"] = 200, {**INFO, "OSType": "windows"}
    refused(DOCKER, "does not run Linux containers")


@once
def podmans_limits_are_not_taken_from_its_report():
    """As Podman 5.4 answers. tests/system/booted-engines.py asks the real one."""
    stand_in = StandIn()
    stand_in.headers["Libpod-Buildah-Version"] = "1.39.3"
    info = {**INFO, "CgroupVersion": "2", "CgroupDriver": "systemd", "CpuCfsQuota": False, "SwapLimit": False}
    stand_in.replies["info"] = 200, info
    refused([*DOCKER, "--memory", "64M", "--cpus", "1"], "the stand-in has no create")
    asked = json.loads(stand_in.calls["create"]["body"])["HostConfig"]
    equal((asked["Memory"], asked["MemorySwap"], asked["CpuQuota"]), (64 << 20, 64 << 20, 100000))
    rootless = {"SecurityOptions": ["name=rootless"], "host": {"cgroupControllers": ["memory", "pids"]}}
    for changes in {}, {"CgroupVersion": "1"}, {"CgroupDriver": "cgroupfs"}:
        stand_in.replies["info"] = 200, {**info, **rootless, **changes}
        equal({"memory", "pids", "cpus"} & set(survey()["enforces"]), set() if changes else {"memory", "pids"})


@once
def snaps_docker_leaves_no_new_privileges_to_the_guest():
    info = {**INFO, "KernelVersion": os.uname().release, "Name": os.uname().nodename}
    stand_in = StandIn()
    for root, is_snap in ("/var/lib/docker", False), ("/var/snap/docker/common/var-lib-docker", True):
        stand_in.replies["info"] = 200, {**info, "DockerRootDir": root, "SecurityOptions": ["name=apparmor"]}
        refused(DOCKER, "the stand-in has no create")
        asked = json.loads(stand_in.calls["create"]["body"])["HostConfig"]
        equal("SecurityOpt" in asked, not is_snap)
        equal({mount["Source"].startswith("/var/lib/snapd/hostfs/") for mount in asked["Mounts"]}, {is_snap})


@once
def sockets_and_mounts_are_claimed_by_the_guest_route_alone():
    StandIn(info=(200, {**INFO, "KernelVersion": os.uname().release, "Name": os.uname().nodename}))
    assert {"sockets", "mounts"} <= set(survey()["abilities"])
    equal({"sockets", "mounts"} & set(survey(*options(route="api"))["abilities"]), set())


@once
def a_large_reply_is_read_and_a_boundless_one_is_refused():
    stand_in = StandIn(info=(200, {**INFO, "Padding": [0] * 200000}))
    refused(DOCKER, "the stand-in has no create")
    stand_in.replies["info"] = 200, {**INFO, "Padding": [0] * 1100000}
    refused(DOCKER, stand_in.host, "too large a reply")


@once
def a_container_that_cannot_start_is_removed():
    stand_in = StandIn(create=(201, {"Id": "1"}))
    refused(DOCKER, "answered 500")
    (name,) = stand_in.calls["create"]["query"]["name"]
    equal(stand_in.calls[name]["query"]["force"], ["true"])


@once
def a_pull_shows_progress_and_a_late_failure():
    lines = [{"status": "Pull complete", "id": "abc\x1b[2J"}, {"errorDetail": {"message": "no space left"}}]
    stand_in = StandIn(image=(404, {}), pull=(200, "\r\n".join(map(json.dumps, lines))))
    refused(DOCKER, "pulling registry.test/a:1", "abc [2J: Pull complete", "no space left")
    refused(["--backend", "docker", "--image", "registry.test/b"], "no space left")
    equal(stand_in.calls["pull"]["query"], {"fromImage": ["registry.test/b"], "tag": ["latest"]})
    assert "create" not in stand_in.calls


@once
def credentials_go_to_their_own_registry_alone():
    stand_in = StandIn(image=(404, {}))

    def sent(config):
        write("~/.docker/config.json", config)
        refused(DOCKER, "the stand-in has no pull")
        header = stand_in.calls["pull"]["headers"]["X-Registry-Auth"]
        assert not set(header or "") & set("+/")
        return header and {key: value for key, value in json.loads(base64.urlsafe_b64decode(header)).items() if value}

    stored = {"auth": base64.b64encode(b"me:a:b ???~~~").decode()}
    pair = {"username": "me", "password": "a:b ???~~~", "serveraddress": "registry.test"}
    equal(sent({"auths": {"registry.test.example": stored, "registry.test:5000": stored}}), None)
    equal(sent({"auths": {"https://Registry.Test/v1/": stored}}), pair)
    equal(sent({"auths": {"registry.test": {"identitytoken": "t"}}})["identitytoken"], "t")
    os.environ["PATH"] += ":" + os.getcwd()
    write("docker-credential-a", '#!/bin/sh\necho "{\\"Username\\": \\"$1\\", \\"Secret\\": \\"$(cat)\\"}"', 0o755)
    write("docker-credential-none", "#!/bin/sh\necho credentials not found in native keychain; exit 1", 0o755)
    write("docker-credential-broken", "#!/bin/sh\nexit 1", 0o755)
    helped = {**pair, "username": "get", "password": "registry.test"}
    equal(sent({"credsStore": "a"}), helped)
    equal(sent({"credsStore": "broken", "credHelpers": {"registry.test": "a"}}), helped)
    equal(sent({"credsStore": "none", "auths": {"registry.test": stored}}), pair)
    for config, cause in [
        ({"credsStore": "broken"}, "'docker-credential-broken get' failed"),
        ({"credsStore": "absent"}, "not on PATH"),
        ({"auths": {"registry.test": {"auth": "!"}}}, "log in again"),
        ("{", "config.json"),
    ]:
        write("~/.docker/config.json", config)
        refused(DOCKER, cause)


@once
def libcurl_is_loaded_only_to_call_an_engine():
    def loads(*arguments):
        return "libcurl" in cordon(*arguments, env=dict(os.environ, LD_DEBUG="files")).stderr

    assert not loads("run", "--", "true")
    assert not loads("run", *DOCKER, "--", "true")
    StandIn()
    assert not loads("run", "--", "true")
    assert loads("run", *DOCKER, "--", "true")


main()
