#!/usr/bin/python3
"""Kubeconfigs, credential plugins and a server's odd answers, against a stand-in for the API server."""
import base64
import http.server
import json
import os
import random
import ssl
import sys
import threading
import time
from pathlib import Path

sys.path.insert(0, os.path.dirname(os.path.realpath(__file__)) + "/../lib")
import servers
from tap import USER, contains, data, equal, main, refused, test, write

once = test(users=[USER])
BACKEND = "--backend", "kubernetes", "--network", "all"
VERSION = "client.authentication.k8s.io/v1"


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append(self)
        self.server.calls.append((self.command, self.path, self.headers.get("Authorization")))
        self.server.hook(self)

    do_GET = do_POST = do_DELETE = answer

    def reply(self, status, content, **headers):
        body = json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Api(http.server.ThreadingHTTPServer):
    """By default it refuses each call with "enough"."""

    daemon_threads = True

    def __init__(self, hook=lambda call: call.reply(400, {"message": "enough"})):
        super().__init__(("127.0.0.1", 0), Handler)
        self.hook, self.seen, self.calls = hook, [], []
        self.url = f"https://127.0.0.1:{self.server_port}"
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(servers.IDENTITY.certificate, servers.IDENTITY.key)
        self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def handle_error(self, request, address):
        pass

    def who(self, *flags, **variables):
        """The namespace and the token of a run's first call."""
        self.calls.clear()
        refused([*BACKEND, *flags], "enough", env=dict(os.environ, **variables))
        _, path, authorization = self.calls[0]
        return path.split("/")[4], authorization and authorization.removeprefix("Bearer ")


def yaml(api, user="token: one", namespace="first"):
    return f"""# As kubectl writes it.
apiVersion: v1
clusters:
- cluster:
    certificate-authority: {servers.CA_FILE}
    server: {api.url}
  name: site
contexts:
- context: {{cluster: site, user: me, namespace: {namespace}}}
  name: work
current-context: work
kind: Config
preferences: {{}}
users:
- name: me
  user:
    {user}
"""


def options(**values):
    return "--config", write("settings.json", {"backends": {"kubernetes": values}})


def with_plugin(api, script, **fields):
    write("~/.kube/bin/plugin", "#!/bin/sh\n" + script, 0o755)
    plugin = {"apiVersion": VERSION, "command": "bin/plugin", **fields}
    write("~/.kube/config", yaml(api, "exec: " + json.dumps(plugin)))


def printing(token):
    return f"""echo '{{"kind": "ExecCredential", "status": {{"token": "'{token}'"}}}}'"""


@test
def a_file_as_people_save_it_gives_the_same():
    api = Api()
    text = yaml(api)
    for content in text, "\ufeff" + text.replace("\n", "\r\n"), text.encode("utf-16"), f"---\n{text}...\n":
        write("~/.kube/config", content)
        equal(api.who(), ("first", "one"))


@once
def files_merge_as_for_kubectl():
    api = Api()
    base = write("a/base", yaml(api))
    write("b/token", "from-b\n")
    contexts = "contexts: [{name: play, context: {cluster: site, user: me, namespace: second}}]"
    first = write("b/first", f"current-context: ''\n{contexts}\nusers: [{{name: me, user: {{tokenFile: token}}}}]")
    choice = write("choice", "current-context: play")
    write("~/.kube/config", "not: [read")
    equal(api.who(KUBECONFIG=f":missing:{write('empty', '')}:{first}:{base}"), ("first", "from-b"))
    equal(api.who(KUBECONFIG=f"{choice}:{base}:{first}"), ("second", "one"))
    equal(api.who(*options(context="play"), KUBECONFIG=f"{base}:{first}"), ("second", "one"))
    equal(api.who(*options(kubeconfig="a/base", namespace="third"), KUBECONFIG=first), ("third", "one"))


@once
def anchors_merge_keys_and_folded_data_are_read():
    api = Api()
    roots = base64.encodebytes(Path(servers.CA_FILE).read_bytes()).decode().replace("\n", "\n    ")
    text = f"""shared: &site
  server: https://127.0.0.1:1
  certificate-authority-data: |
    {roots}
clusters: [{{name: &name 1234, cluster: {{<<: *site, server: "{api.url}/"}}}}]
contexts: [{{name: *name, context: {{cluster: *name, user: null}}}}]
current-context: *name
users: null
"""
    write("~/.kube/config", text)
    equal(api.who(), ("default", None))


@once
def faults_are_named():
    api = Api()
    refused(BACKEND, "no kubeconfig", "backends.kubernetes.kubeconfig")
    refused([*BACKEND, *options(kubeconfig="absent")], "absent", "No such file")
    bomb = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
    for content, *parts in [
        ("a: b\nc: [d\n", ".kube/config", "line 3"),
        ("just words", "is not a kubeconfig"),
        ("a: *b", "an alias has no anchor"),
        ("[" * 100000, "line 1"),
        (bomb, "holds too much"),
        ("kind: Config", "no current context"),
        (yaml(api).replace("current-context: work", "current-context: wrok"), "no context 'wrok'", "mean 'work'"),
        (yaml(api).replace("name: me", "name: other"), "no user 'me'"),
        (yaml(api).replace("https", "ftp"), "must be https://HOST"),
        (yaml(api, namespace="../x"), "cannot be a namespace"),
        (yaml(api, 'token: "a\\r\\nX: b"'), "holds a space or a line break"),
        (yaml(api, 'as: "a\\nX: b"'), "holds a line break"),
        (yaml(api, "tokenFile: gone"), ".kube/gone", "No such file"),
        (yaml(api, "client-key-data: '!'"), "client-key-data is not base64"),
        (yaml(api, f"client-certificate: {servers.CA_FILE}"), "no key"),
        (yaml(api, "auth-provider: {name: gcp}"), "auth-provider"),
        (yaml(api).replace("    server", "    insecure-skip-tls-verify: true\n    server"), "both"),
    ]:
        write("~/.kube/config", content)
        refused(BACKEND, *parts)
    write("~/.kube/config", yaml(api))
    refused([*BACKEND, *options(pod={"nodeSelector": {}})], "backends.kubernetes.pod", "nodeSelector")
    refused([*BACKEND, *options(ready=5000)], "at most 1024")
    equal(api.calls, [])


@once
def a_plugin_gets_its_arguments_variables_and_cluster():
    api = Api()
    script = 'printf %s "$KUBERNETES_EXEC_INFO" >~/info\n' + printing('"$1$ADDED$OWN"')
    with_plugin(api, script, args=["a-"], env=[{"name": "ADDED", "value": "b-"}], provideClusterInfo=True)
    data("backends")
    assert not Path("~/info").expanduser().exists() and not api.calls, "a listing asks nobody"
    equal(api.who(OWN="c", ADDED="old"), ("first", "a-b-c"))
    info = json.loads(Path("~/info").expanduser().read_text())
    equal((info["apiVersion"], info["spec"]["interactive"]), (VERSION, False))
    equal(info["spec"]["cluster"]["server"], api.url)
    equal(base64.b64decode(info["spec"]["cluster"]["certificate-authority-data"]), Path(servers.CA_FILE).read_bytes())


@once
def a_plugin_that_fails_is_quoted_but_never_its_output():
    api = Api()
    with_plugin(api, "echo 'please log in' >&2; exit 1")
    refused(BACKEND, "'bin/plugin' failed: please log in")
    with_plugin(api, "echo made-up-token")
    contains(message := data("run", *BACKEND, "true")["error"]["message"], "printed no ExecCredential")
    assert "made-up" not in message
    with_plugin(api, "", command="no-such-plugin", installHint="Get it\nfrom us.")
    refused(BACKEND, "'no-such-plugin' is not installed. Get it from us.")
    with_plugin(api, "", interactiveMode="Always")
    refused(BACKEND, "must have a terminal")
    equal(api.calls, [])


def failed_pod(call):
    call.reply(201, {**json.loads(call.body), "status": {"reason": "OutOfcpu", "message": "no\x1b[2Jroom"}})


@once
def an_expired_token_is_renewed_and_a_busy_server_is_asked_again():
    steps = [
        lambda call: call.reply(429, {}, Retry_After=1),
        lambda call: call.reply(409, {"message": 'Operation cannot be fulfilled on resourcequotas "a"'}),
        failed_pod,
        lambda call: call.reply(401, {}),
        lambda call: call.reply(200, {}),
    ]
    api = Api(lambda call: steps.pop(0)(call))
    with_plugin(api, "echo >>~/runs\n" + printing("$(wc -l <~/runs)"))
    refused(BACKEND, "was ended by its node (OutOfcpu: no [2Jroom)")
    wanted = [("POST", "Bearer 1")] * 3 + [("DELETE", "Bearer 1"), ("DELETE", "Bearer 2")]
    equal([(method, token) for method, _, token in api.calls], wanted)


@once
def a_pod_whose_creation_went_unanswered_is_deleted():
    api = Api(lambda call: call.reply(200, {}) if call.command == "DELETE" else time.sleep(30))
    write("~/.kube/config", yaml(api))
    refused([*BACKEND, *options(timeout=2)], "create a pod", "did not answer within 2 s")
    contains(api.calls[-1][1], "/pods/" + json.loads(api.seen[0].body)["metadata"]["name"])


@once
def a_pod_whose_creation_timed_out_in_the_server_is_deleted():
    api = Api(lambda call: call.reply(200 if call.command == "DELETE" else 504, {"message": "Timeout"}))
    write("~/.kube/config", yaml(api))
    refused(BACKEND, "create a pod", "Timeout")
    equal([method for method, _, _ in api.calls], ["POST", "DELETE"])


def frame(opcode, payload, is_final=True):
    size = len(payload)
    length = bytes([size]) if size < 126 else b"\x7e" + size.to_bytes(2, "big")
    return bytes([opcode | is_final << 7]) + length + payload


def read_frame(stream):
    first, size = stream.read(2)
    mask = stream.read(4)
    return first, bytes(byte ^ mask[at % 4] for at, byte in enumerate(stream.read(size & 127)))


@test(users=[USER], each=range(4))
def frames_may_be_split_anywhere_with_pings_and_other_channels_between(seed):
    """The output ends with a machine that has no guest, which shows in the error if each byte came in its place."""
    rng = random.Random(seed)
    text = b"".join(b"V%d=%s\0" % (n, b"x" * rng.randrange(400)) for n in range(30)) + b"\0cordon-machine riscv64\n"
    wire, pings, pongs = b"", [], []
    while text:
        size = rng.randrange(300)
        message, text = b"\1" + text[:size], text[size:]
        cut = rng.randrange(len(message) + 1)
        pings.append(rng.randbytes(rng.randrange(126)))
        wire += frame(2, b"\2noise\n") + frame(2, b"") + frame(2, message[:cut], False)
        wire += frame(9, pings[-1]) + frame(0, message[cut:])
    running = [{"name": name, "state": {"running": {}}} for name in ("link", "sandbox")]

    def hook(call):
        if "/exec?" not in call.path:
            return call.reply(200, {**json.loads(call.body or "{}"), "status": {"containerStatuses": running}})
        call.wfile.write(b"HTTP/1.1 101 Switching\r\nsec-websocket-protocol: v4.channel.k8s.io\r\n\r\n")
        at = 0
        while at < len(wire):
            at += call.wfile.write(wire[at : at + rng.randrange(1, 200)])
        while True:
            pongs.append(read_frame(call.rfile))

    write("~/.kube/config", yaml(Api(hook)))
    refused(BACKEND, "is riscv64")
    assert all(kind == 0x8A and payload in pings for kind, payload in pongs), pongs


main()
