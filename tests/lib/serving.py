"""`cordon serve` on loopback, and ways to call it. Every client is given this server's URLs, so none dials another."""

import base64
import http.client
import json
import os
import shutil
import socket
import ssl
import struct
import subprocess
from collections import namedtuple
from pathlib import Path
from urllib.parse import urlsplit

from tap import CORDON, SOURCE, TOP, equal, need, write

BYTES = {"Content_Type": "application/octet-stream"}
KEY = "e2b_" + "0123456789" * 4
CLIENTS = TOP / "clients"


class Reply(namedtuple("Reply", "status headers body")):
    @property
    def json(self):
        return json.loads(self.body)

    @property
    def frames(self):
        """The messages of a Connect stream."""
        found, rest = [], self.body
        while rest:
            size = struct.unpack(">I", rest[1:5])[0]
            found.append(json.loads(rest[5 : 5 + size]))
            rest = rest[5 + size :]
        return found


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


def frame(message, flags=0):
    data = message if isinstance(message, bytes) else json.dumps(message).encode()
    return struct.pack(">BI", flags, len(data)) + data


def start_frame(script, **more):
    return frame({"process": {"cmd": "sh", "args": ["-c", script]}, "stdin": False, **more})


def copy_clients():
    """Puts the official clients where every user can read them. Call it before main()."""
    unused = shutil.ignore_patterns("*.map", "*.ts", "*.mts", "*.cts", "*.md", "*.t", "__pycache__")
    shutil.copytree(SOURCE / "tests/serve", CLIENTS, ignore=unused, symlinks=True)


def environment(url):
    urls = dict.fromkeys(["E2B_API_URL", "E2B_SANDBOX_URL", "E2B_VOLUME_API_URL"], url)
    return dict(os.environ, **urls, E2B_API_KEY=KEY, E2B_DOMAIN="invalid")


def node(url, script, *arguments, **variables):
    """Runs one of this folder's programs against that URL. It must succeed."""
    need("node", CLIENTS / "node_modules/e2b")
    done = subprocess.run(
        ["node", CLIENTS / script, *map(str, arguments)],
        env=dict(environment(url), **variables),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class Server:
    def __init__(self, *flags, config=None, ca_file=None, key=KEY, **options):
        flags += ("--config", write("~/server.json", config)) if config else ()
        self.process = subprocess.Popen(
            [CORDON, "serve", "--json", "--listen", "127.0.0.1:0", "--ready", "1", *map(str, flags)],
            env=dict(os.environ, **({"CORDON_API_KEY": key} if key else {})),
            stdout=subprocess.PIPE,
            **options,
        )
        self.said = json.loads(self.process.stdout.readline())
        assert "url" in self.said, self.said
        self.url, self.ca_file, self.key = self.said["url"], ca_file, key or self.said.get("api_key")
        self.port = urlsplit(self.url).port

    def __enter__(self):
        return self

    def __exit__(self, kind, *_):
        """Every test also shows a clean shutdown, and under the sanitizers that nothing leaked."""
        if self.process.poll() != -9:
            self.process.terminate()
            assert self.process.wait(30) == 0 or kind

    def connect(self):
        if self.ca_file:
            context = ssl.create_default_context(cafile=self.ca_file)
            return http.client.HTTPSConnection("127.0.0.1", self.port, context=context, timeout=30)
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)

    def request(self, method, path, body=None, headers=None):
        """With no headers given, it sends the key."""
        connection = self.connect()
        body = json.dumps(body) if isinstance(body, (dict, list)) else body
        connection.request(method, path, body, {"X-API-Key": self.key} if headers is None else headers)
        reply = connection.getresponse()
        reply = Reply(reply.status, reply.headers, reply.read())
        connection.close()
        return reply

    def raw(self, method, path, headers, body=b""):
        """Sends the start of a request, and returns the socket."""
        connection = socket.create_connection(("127.0.0.1", self.port), timeout=30)
        lines = "".join(f"{name}: {value}\r\n" for name, value in {"Host": "127.0.0.1", **headers}.items())
        connection.sendall(f"{method} {path} HTTP/1.1\r\n{lines}\r\n".encode() + body)
        return connection

    def try_create(self, **body):
        return self.request("POST", "/v2/sandboxes", {"templateID": "base", **body})

    def create(self, **body):
        reply = self.try_create(**body)
        assert reply.status == 201, reply
        return Box(self, reply.json)

    def box(self, detail):
        return Box(self, detail)

    def sandboxes(self):
        return self.request("GET", "/sandboxes").json

    def backend(self, url=None, **options):
        """The options that send a run here."""
        url = url or self.url
        options = {"api_url": url, "sandbox_url": url, "domain": "invalid", "api_key": self.key, **options}
        return ["--config", write("~/e2b.json", {"backend": "e2b", "backends": {"e2b": options}})]


class Box:
    def __init__(self, server, detail):
        self.server, self.detail, self.id = server, detail, detail["sandboxID"]
        self.headers = self.at(49983, **{"X-Access-Token": detail["envdAccessToken"]})

    def at(self, port, **more):
        return {"E2b-Sandbox-Id": self.id, "E2b-Sandbox-Port": str(port), **more}

    def request(self, method, path, body=None, **headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        return self.server.request(method, path, body, {**self.headers, **headers})

    def try_sh(self, script):
        """The end event, and the output."""
        frames = self.request("POST", "/process.Process/Start", start_frame(script)).frames
        events = [each["event"] for each in frames[:-1]]
        assert events and "end" in events[-1], frames
        output = b"".join(base64.b64decode(text) for event in events for text in event.get("data", {}).values())
        return events[-1]["end"], output.decode()

    def sh(self, script):
        end, output = self.try_sh(script)
        equal((end["status"], output), ("exit status 0", output))
        return output

    def begin(self, script):
        """Starts a command, and returns the connection and the reply once the start event has come."""
        connection = self.server.connect()
        connection.request("POST", "/process.Process/Start", start_frame(script), self.headers)
        reply = connection.getresponse()
        assert "start" in json.loads(reply.read(struct.unpack(">I", reply.read(5)[1:])[0]))["event"]
        return connection, reply

    def call(self, action, **body):
        """One of the control plane's calls on this sandbox."""
        return self.server.request("POST", f"/sandboxes/{self.id}/{action}", body)

    def info(self):
        return self.server.request("GET", f"/sandboxes/{self.id}").json

    def on(self, server):
        """The same sandbox, with the same token, on a later server."""
        return Box(server, self.detail)

    def kill(self):
        equal(self.server.request("DELETE", f"/sandboxes/{self.id}").status, 204)


def sleeper():
    """A command that no other test runs, and a function that says whether it is running on this machine."""
    seconds = str(1000000 + int.from_bytes(os.urandom(3), "big"))

    def running():
        for path in Path("/proc").glob("[0-9]*/cmdline"):
            try:
                if path.read_bytes() == f"sleep\0{seconds}\0".encode():
                    return True
            except OSError:
                pass
        return False

    return f"sleep {seconds}", running
