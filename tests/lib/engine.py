"""Private container engines and a private registry, for tests and benchmarks.

Call start() before main(). Each server is the first process of a PID namespace, so it ends with this program
and takes its containers along. The program gets an empty /run of its own, so the machine's engine is out of reach,
and the engines' only way to a registry off loopback is a proxy that refuses every connection.
"""

import atexit
import ctypes
import functools
import glob
import contextlib
import http.client
import io
import json
import os
import shutil
import socket
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
import time
from pathlib import Path

import tap
from servers import CA_FILE, IDENTITY, free_port

IMAGE = "localhost/cordon-test:1"
TOOLS_IMAGE = "localhost/cordon-tools:1"
UNNEEDED = {"test", "tests", "idlelib", "lib2to3", "tkinter", "ensurepip", "pydoc_data", "unittest"}
CLONE_NEWNS = 0x20000


@functools.cache
def _isolate():
    assert ctypes.CDLL(None).unshare(CLONE_NEWNS) == 0, "cannot make a mount namespace"
    tap.host("mount", "--make-rprivate", "/")
    tap.host("mount", "--make-rshared", "/")
    tap.host("mount", "-t", "tmpfs", "-o", "mode=755", "none", "/run")
    closed = socket.socket()
    closed.bind(("127.0.0.1", 0))
    return closed


def start(kind, tools=False, **options):
    """Starts a server if it can. Returns a function that gives it to a test, or else skips that test. With `tools`, an
    engine also has TOOLS_IMAGE."""
    programs = (*kind.PROGRAMS, "tini", "busybox")
    able = os.geteuid() == 0 and all(shutil.which(program, path=tap.SYSTEM_PATH) for program in programs)
    server = kind(**options) if able else None
    if server and tools:
        server.load(TOOLS_IMAGE, tools_tree())

    def get():
        tap.need(*programs)
        if not server:
            raise tap.Skip("starting an engine takes root")
        return server

    return get


class Server:
    def __init__(self):
        self.proxy = "http://127.0.0.1:%d" % _isolate().getsockname()[1]
        self.directory = Path(tempfile.mkdtemp(dir="/run"))
        self.directory.chmod(0o755)
        self.owner = os.getpid()

    def start(self, *argv, **variables):
        apart = "setpriv --pdeathsig KILL unshare --pid --kill-child --mount-proc --propagation slave".split()
        variables.update(PATH=tap.SYSTEM_PATH, HOME=str(self.directory), NO_PROXY="127.0.0.1")
        variables.update(HTTP_PROXY=self.proxy, HTTPS_PROXY=self.proxy)
        with open(self.directory / "log", "w") as log:
            self.process = subprocess.Popen(
                [*apart, "tini", "--", *map(str, argv)], stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=variables
            )
        atexit.register(self.stop)

    def await_ready(self, check):
        def ready():
            assert self.process.poll() is None, (self.directory / "log").read_text()[-3000:]
            try:
                return check()
            except (OSError, http.client.HTTPException):
                return False

        tap.wait_until(ready, 60)

    @property
    def pid(self):
        """The server's own, beneath unshare and tini."""
        pid = self.process.pid
        for _ in range(2):
            pid = int(Path(f"/proc/{pid}/task/{pid}/children").read_text().split()[0])
        return pid

    def stop(self):
        if os.getpid() == self.owner:
            self.process.kill()
            self.process.wait()


@functools.cache
def busybox_tree(note="etc/image-note"):
    """A root of busybox alone, as a tar; in a sanitizer build, with the libraries that the guest then needs."""
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w", dereference=True) as tar:

        def add(name, kind=tarfile.REGTYPE, mode=0o755, data=b"", link=""):
            entry = tarfile.TarInfo(name)
            entry.type, entry.mode, entry.size, entry.linkname = kind, mode, len(data), link
            tar.addfile(entry, io.BytesIO(data))

        for name in "bin", "etc", "usr", "usr/bin", "var", "home", "root":
            add(name, tarfile.DIRTYPE)
        for name in "tmp", "var/tmp", "open":
            add(name, tarfile.DIRTYPE, 0o1777)
        add("etc/passwd", mode=0o644, data=b"root:x:0:0::/root:/bin/sh\n")
        add("etc/group", mode=0o644, data=b"root:x:0:\n")
        add(note, mode=0o644, data=b"from the image\n")
        add("usr/bin/env", tarfile.SYMTYPE, link="/bin/busybox")
        tar.add("/bin/busybox", "bin/busybox")
        for name in set(tap.host("/bin/busybox", "--list").split()) - {"busybox"}:
            add(f"bin/{name}", tarfile.SYMTYPE, link="busybox")
        for path in libraries(tap.PREFIX / "lib/cordon/cordon-guest"):
            tar.add(path, path[1:])
    return archive.getvalue()


def add_python(tar, directory, *packages):
    """Adds this machine's Python, whose programs go in that directory."""
    library = sysconfig.get_path("stdlib")

    def wanted(member):
        name = os.path.basename(member.name)
        return None if name in UNNEEDED or name.startswith("config-") or ".opt-" in name else member

    for name in "python", "python3":
        tar.add(sys.executable, f"{directory}/{name}")
    for path in library, *packages:
        tar.add(path, path[1:], filter=wanted)
    for path in libraries(sys.executable, *Path(library).glob("lib-dynload/*.so")):
        tar.add(path, path[1:])


@functools.cache
def tools_tree():
    """Busybox with Python and curl, for a sandbox that cannot borrow the host's."""
    archive = io.BytesIO(busybox_tree())
    with tarfile.open(fileobj=archive, mode="a", dereference=True) as tar:
        add_python(tar, "usr/bin")
        for path in {"/usr/bin/curl", *libraries("/usr/bin/curl")} - {f"/{name}" for name in tar.getnames()}:
            tar.add(path, path[1:])
    return archive.getvalue()


def libraries(*programs):
    listing = subprocess.run(["ldd", *programs], capture_output=True, text=True).stdout
    return sorted({word for word in listing.split() if word.startswith("/") and not word.endswith(":")})


class Engine(Server):
    def __init__(self):
        super().__init__()
        self.socket = self.directory / "sock"
        self.host = f"unix://{self.socket}"
        self.cgroup = f"cordon-test-{os.getpid()}-{self.directory.name}"

    def await_socket(self):
        self.await_ready(lambda: self.call("GET", "/_ping"))
        self.socket.chmod(0o666)
        self.load(IMAGE, busybox_tree())

    def call(self, method, path, body=None, **headers):
        connection = http.client.HTTPConnection("localhost")
        with socket.socket(socket.AF_UNIX) as connection.sock:
            connection.sock.settimeout(60)
            connection.sock.connect(str(self.socket))
            headers = {name.replace("_", "-"): value for name, value in headers.items()}
            # The engine may answer before it has read the padding at the end of an archive.
            with contextlib.suppress(BrokenPipeError):
                connection.request(method, path, body, headers)
            reply = connection.getresponse()
            text = reply.read().decode()
        assert reply.status < 300 and '"errorDetail"' not in text, (path, text)
        return text

    def load(self, name, tree, changes=""):
        self.call("POST", f"/images/create?fromSrc=-&repo={name}{changes}", tree, Content_Type="application/x-tar")

    def containers(self):
        return json.loads(self.call("GET", "/containers/json?all=true"))

    def inspect(self, container):
        return json.loads(self.call("GET", f"/containers/{container['Id']}/json"))

    def settings(self, route="auto", **options):
        """A config that names this engine. The open network is the host's, since the engine has no bridge."""
        usual = {"host": self.host, "image": IMAGE, "pull": "never", "network": "host", "route": route}
        return {"backend": "docker", "backends": {"docker": {**usual, **options}}}

    def flags(self, route="auto", **options):
        with tempfile.NamedTemporaryFile("w", suffix=".json", dir=os.environ["TMPDIR"], delete=False) as file:
            json.dump(self.settings(route, **options), file)
        return ["--config", file.name]

    def stop(self):
        if os.getpid() != self.owner:
            return
        super().stop()
        deadline = time.monotonic() + 10
        while (groups := list(self.cgroups())) and time.monotonic() < deadline:
            subprocess.run(["find", *groups, "-depth", "-type", "d", "-delete"], capture_output=True)

    def cgroups(self):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            yield from set(glob.glob(f"/sys/fs/cgroup/*{line.split(':')[2].rstrip('/')}/{self.cgroup}"))


class Docker(Engine):
    """With `tls`, it listens on `port` of loopback too, for clients that the tests' authority has certified."""

    PROGRAMS = ["dockerd"]

    def __init__(self, tls=False, data=None):
        super().__init__()
        here = self.directory
        settings = {
            "hosts": [self.host],
            "data-root": str(data or here / "data"),
            "exec-root": str(here / "exec"),
            "pidfile": str(here / "pid"),
            "deprecated-key-path": str(here / "key.json"),
            "cgroup-parent": self.cgroup,
            "bridge": "none",
            **dict.fromkeys(["iptables", "ip-forward", "ip-masq"], False),
            "runtimes": {
                "other": {"path": shutil.which("runc", path=tap.SYSTEM_PATH)},
                "gvisor": {"path": "/usr/bin/runsc", "runtimeArgs": ["--network=none"]},
            },
        }
        if tls:
            self.port = free_port()
            settings["hosts"].append(f"tcp://127.0.0.1:{self.port}")
            settings.update(tlsverify=True, tlscacert=CA_FILE)
            settings.update(tlscert=IDENTITY.certificate, tlskey=IDENTITY.key)
        self.start("dockerd", "--config-file", tap.write(here / "daemon.json", settings))
        self.await_socket()


class Podman(Engine):
    PROGRAMS = ["podman"]

    def __init__(self):
        super().__init__()
        here = self.directory
        settings = tap.write(
            here / "containers.conf",
            f'[containers]\ncgroups = "no-conmon"\n'
            f'[engine]\ncgroup_manager = "cgroupfs"\nevents_logger = "file"\nruntime = "runc"\ntmp_dir = "{here}/tmp"\n'
            f'[network]\nnetwork_config_dir = "{here}/networks"\n',
        )
        places = ["--root", here / "data", "--runroot", here / "run"]
        self.start("podman", *places, "system", "service", "--time=0", self.host, CONTAINERS_CONF=settings)
        self.await_socket()

    def settings(self, route="auto", **options):
        return super().settings(route, cgroup=self.cgroup, **options)


class Registry(Server):
    """Debian's docker-registry on loopback, open to one user."""

    PROGRAMS = ["docker-registry", "htpasswd"]
    USER, PASSWORD = "tester", "made:up ~~~???"

    def __init__(self):
        super().__init__()
        port = free_port()
        self.address = f"127.0.0.1:{port}"
        users = tap.write(self.directory / "users", tap.host("htpasswd", "-Bbn", self.USER, self.PASSWORD))
        settings = {
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": str(self.directory / "data")}},
            "http": {"addr": self.address},
            "auth": {"htpasswd": {"realm": "test", "path": users}},
        }
        self.start("docker-registry", "serve", tap.write(self.directory / "config.yml", settings))
        self.await_ready(lambda: socket.create_connection(("127.0.0.1", port)).close() is None)
