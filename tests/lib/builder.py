"""Makes images in each form, and serves them: through Debian's docker-registry, and through a server that misbehaves.

Every reference here names a port of loopback, so no public registry is dialled.
"""

import base64
import functools
import gzip
import hashlib
import http.server
import io
import json
import os
import platform
import shutil
import socket
import subprocess
import tarfile
import threading
import urllib.request
from pathlib import Path

import engine
import tap
from servers import free_port

ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]
MANIFEST, INDEX = "application/vnd.oci.image.manifest.v1+json", "application/vnd.oci.image.index.v1+json"
LAYER = "application/vnd.oci.image.layer.v1.tar"
USER, PASSWORD = "tester", "made:up ~~~???"
BASIC = "Basic " + base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()


def digest(data):
    return "sha256:" + hashlib.sha256(data).hexdigest()


def member(name, kind=tarfile.REGTYPE, data=b"", link="", mode=0o644):
    entry = tarfile.TarInfo(name)
    entry.type, entry.size, entry.linkname, entry.mode, entry.mtime = kind, len(data), link, mode, 1000000000
    return entry, data


def layer(*members, **files):
    """A member is a name, which ends in / for a directory; a (name, text) pair; or the result of member()."""
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for each in [*members, *files.items()]:
            if isinstance(each, str):
                each = member(each, tarfile.DIRTYPE, mode=0o755) if each.endswith("/") else member(each)
            elif isinstance(each[0], str):
                each = member(each[0], data=each[1] if isinstance(each[1], bytes) else each[1].encode())
            tar.addfile(each[0], io.BytesIO(each[1]))
    return archive.getvalue()


@functools.cache
def compress(data, level):
    return gzip.compress(data, level, mtime=0)


# Once, for all the tests' processes.
if shutil.which("busybox"):
    compress(engine.busybox_tree(), 1)


class Image:
    """Busybox and further layers. `blobs` holds all its parts, by digest."""

    def __init__(self, *layers, env=(), architecture=ARCHITECTURE, base=True, level=1, command=None):
        self.blobs = {}
        self.layers = [*([engine.busybox_tree()] if base else []), *layers]
        rootfs = {"type": "layers", "diff_ids": [digest(each) for each in self.layers]}
        config = {"os": "linux", "architecture": architecture, "config": {"Env": list(env)}, "rootfs": rootfs}
        if command:
            config["config"]["Cmd"] = command
        self.config = self.add(json.dumps(config).encode(), "application/vnd.oci.image.config.v1+json")
        self.packed = [self.add(compress(each, level), LAYER + "+gzip") for each in self.layers]
        manifest = {"schemaVersion": 2, "mediaType": MANIFEST, "config": self.config, "layers": self.packed}
        self.top = self.add(json.dumps(manifest).encode(), MANIFEST)
        self.platform = {"os": "linux", "architecture": architecture}
        self.manifests = []

    def add(self, data, kind):
        self.blobs[digest(data)] = data
        return {"mediaType": kind, "digest": digest(data), "size": len(data)}

    def with_others(self, *others):
        """Becomes an index, in which the others come first."""
        self.manifests = [{**each.top, "platform": each.platform} for each in [*others, self]]
        for other in others:
            self.blobs.update(other.blobs)
        index = {"schemaVersion": 2, "mediaType": INDEX, "manifests": self.manifests}
        self.top = self.add(json.dumps(index).encode(), INDEX)
        return self

    def layout_files(self, name="latest"):
        top = {**self.top, "annotations": {"org.opencontainers.image.ref.name": name}}
        files = {f"blobs/sha256/{key[7:]}": data for key, data in self.blobs.items()}
        index = json.dumps({"schemaVersion": 2, "manifests": [top]}).encode()
        return {**files, "oci-layout": b'{"imageLayoutVersion": "1.0.0"}', "index.json": index}

    def layout(self, path="layout"):
        for name, data in self.layout_files().items():
            tap.write(f"{path}/{name}", data)
        return str(Path(path).absolute())

    def saved_files(self, tag="test:1"):
        """As `docker save` wrote them before version 25."""
        files = {f"{digest(each)[7:]}/layer.tar": each for each in self.layers}
        config = self.config["digest"][7:] + ".json"
        listed = {"Config": config, "RepoTags": [tag], "Layers": [f"{digest(x)[7:]}/layer.tar" for x in self.layers]}
        return {**files, config: self.blobs[self.config["digest"]], "manifest.json": json.dumps([listed]).encode()}


def directory(path="root"):
    os.mkdir(path)
    subprocess.run(["tar", "-x", "--no-same-owner", "-C", path], input=engine.busybox_tree(), check=True)
    return str(Path(path).absolute())


def log_in(address, **entry):
    tap.write("~/.docker/config.json", {"auths": {address: entry or {"auth": BASIC[6:]}}})


def cached():
    """All that the cache of images holds, at its top."""
    return sorted(Path.home().glob(".cache/cordon/image*/*"))


class Registry:
    """Debian's docker-registry, which any user can start. It ends with the process that started it."""

    def __init__(self, place, password=False):
        port = free_port()
        self.address = f"127.0.0.1:{port}"
        settings = {
            "version": "0.1",
            "log": {"level": "error", "accesslog": {"disabled": True}},
            "storage": {"filesystem": {"rootdirectory": f"{place}/data"}},
            "http": {"addr": self.address},
        }
        if password:
            users = tap.write(f"{place}/users", tap.host("htpasswd", "-Bbn", USER, PASSWORD))
            settings["auth"] = {"htpasswd": {"realm": "test", "path": users}}
        config = tap.write(f"{place}/config.yml", settings)
        argv = ["setpriv", "--pdeathsig", "KILL", "docker-registry", "serve", config]
        self.process = subprocess.Popen(argv, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

        def listens():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        tap.wait_until(listens)

    def call(self, method, url, data=b"", kind="application/octet-stream"):
        request = urllib.request.Request(url, data, {"Authorization": BASIC, "Content-Type": kind}, method=method)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
            return reply.headers

    def push(self, image, name="test/app", tag="1"):
        base = f"http://{self.address}/v2/{name}"
        for key, data in image.blobs.items():
            if key not in [each["digest"] for each in [*image.manifests, image.top]]:
                self.call("PUT", self.call("POST", f"{base}/blobs/uploads/")["Location"] + f"&digest={key}", data)
        for version, each in [*[(each["digest"], each) for each in image.manifests], (tag, image.top)]:
            self.call("PUT", f"{base}/manifests/{version}", image.blobs[each["digest"]], each["mediaType"])
        return f"{self.address}/{name}:{tag}"

    def stop(self):
        self.process.kill()
        self.process.wait()


class Mock(http.server.ThreadingHTTPServer):
    """Serves an image under any name. `hook(request)` comes first, and returns True if it has answered."""

    daemon_threads = True

    def __init__(self, image, hook=lambda request: False):
        super().__init__(("127.0.0.1", 0), Handler)
        self.image, self.hook, self.seen = image, hook, []
        self.address = f"127.0.0.1:{self.server_port}"
        self.reference = f"{self.address}/app:1"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def handle_error(self, request, address):
        pass


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def reply(self, status, body=b"", size=None, **headers):
        self.send_response(status)
        for name, value in {"Content-Length": len(body) if size is None else size, **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(body)
        return True

    def do_GET(self):
        image, self.name = self.server.image, self.path.rsplit("/", 1)[1]
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append((self.path, self.headers.get("Authorization")))
        if not self.server.hook(self):
            self.reply(200, image.blobs[self.name if self.name.startswith("sha256:") else image.top["digest"]])

    do_POST = do_GET

    def log_message(self, *arguments):
        pass
