"""A private Kubernetes cluster of two real nodes, for tests and benchmarks.

Call start() before main(). The program moves to a network of its own, which it shares with the control plane. Each
machine is a PID namespace that ends with the program, and its cgroups lie beneath the program's.
"""

import atexit
import contextlib
import ctypes
import io
import json
import os
import shutil
import ssl
import subprocess
import sys
import tarfile
import tempfile
import time
import urllib.error
import urllib.request
from pathlib import Path

import builder
import engine
import cluster_machine as machine
import servers
import tap
from python_image import python_image

PROGRAMS = Path("/opt/cordon-tests/kubernetes/bin")
PATH = f"{PROGRAMS}:{tap.SYSTEM_PATH}"
KUBECTL = PROGRAMS / "kubectl"
NEEDED = [PROGRAMS / "kubelet", "containerd", "runc", "/usr/lib/cni/ptp", "ip", "iptables", "tini", "busybox", "curl"]
SERVER = f"https://{machine.API_ADDRESS}:{machine.API_PORT}"
ROLE = tap.PREFIX / "share/cordon/conf/kubernetes/role.yaml"
IMAGE, CLIENTS_IMAGE = "localhost/cordon-test:1", "localhost/cordon-clients:1"
HERE = Path(__file__).resolve().parent
CLONE_NEWNET = 0x40000000


def start(more_images=None, services=False):
    """Returns the cluster, or skips every test. An image may be the path of an archive. With `services`, it has
    kube-proxy and CoreDNS, and this program can reach a Service's address."""
    for program in [*NEEDED, machine.COREDNS] if services else NEEDED:
        if not shutil.which(program, path=PATH):
            tap.skip_all(f"{program} is not installed")
    if os.geteuid():
        tap.skip_all("starting a cluster takes root")
    if not (machine.CGROUPS / "memory").is_dir():
        tap.skip_all("the test cluster needs cgroup v1")
    return Cluster({**images(), **(more_images or {})}, services)


def images():
    """Busybox; and the same with this machine's Python and curl."""
    curl = io.BytesIO()
    with tarfile.open(fileobj=curl, mode="w", dereference=True) as tar:
        for path in "/usr/bin/curl", *engine.libraries("/usr/bin/curl"):
            tar.add(path, path[1:])
    variables = ["PATH=/opt/bin:/usr/bin:/bin", "PYTHONHOME=/usr"]
    clients = builder.Image(*python_image().layers[1:], curl.getvalue(), env=variables, level=0)
    pause = builder.Image(command=["/bin/sleep", "2147483647"])
    return {
        IMAGE: builder.Image(env=["PATH=/bin", "FROM_IMAGE=two\nlines"]),
        CLIENTS_IMAGE: clients,
        machine.PAUSE_IMAGE: pause,
    }


def kubeconfig(user, namespace="default", **cluster):
    cluster = {"server": SERVER, "certificate-authority": servers.CA_FILE, **cluster}
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": namespace}}],
        "clusters": [{"name": "test", "cluster": {key: value for key, value in cluster.items() if value}}],
        "users": [{"name": "test", "user": user}],
    }


class Cluster:
    def __init__(self, images, services):
        self.owner = os.getpid()
        self.directory = Path(tempfile.mkdtemp(dir=tap.TOP))
        self.directory.chmod(0o755)
        self.processes, self.cgroups, self.nodes = [], [], {}
        self.token = os.urandom(16).hex()
        self.admin = tap.write(self.directory / "admin.json", kubeconfig({"token": self.token}))
        atexit.register(self.stop)
        self._make_network()
        self._make_keys()
        if services:
            tap.write(self.directory / "services", "")
        self._start("plane", [HERE / "cluster_machine.py", "plane", self.directory])
        for number, (name, image) in enumerate(images.items()):
            archive = self.directory / f"{number}.image"
            if isinstance(image, Path):
                archive.symlink_to(image)
            else:
                tap.write(archive, builder.layer(*image.saved_files(name).items()))
        for number in machine.NODES:
            self._start_node(number)
        tap.host("ip", "route", "add", machine.SERVICES, "via", machine.node_address(1))
        tap.wait_until(self._is_ready, 180)
        self._start("policies", [HERE / "policies.py", self.admin, *self.nodes.values()], own_pids=False)

    def _make_network(self):
        assert ctypes.CDLL(None).unshare(CLONE_NEWNET) == 0, "cannot make a network namespace"
        tap.host("ip", "link", "set", "lo", "up")
        tap.host("ip", "link", "add", "cluster", "up", "type", "bridge")
        tap.host("ip", "address", "add", f"{machine.API_ADDRESS}/24", "dev", "cluster")

    def _make_keys(self):
        here = self.directory
        addresses = f"{machine.API_ADDRESS},IP:{machine.API_SERVICE}"
        server = servers.certify("api", ["api.example.test"], servers.AUTHORITY, address=addresses)
        shutil.copy(server.certificate, here / "server.pem")
        shutil.copy(server.key, here / "server.key")
        shutil.copy(servers.CA_FILE, here / "authority.pem")
        tap.host("openssl", "ecparam", "-genkey", "-noout", "-name", "prime256v1", "-out", here / "accounts.key")
        tap.write(here / "tokens.csv", f"{self.token},admin,1,system:masters\n")

    def _make_cgroups(self, name):
        made = []
        for place, _, own in machine.hierarchies():
            group = place / own / f"cordon-test-{self.owner}-{name}"
            group.mkdir()
            made.append(group)
            if place.name == "cpuset":
                for setting in "cpuset.cpus", "cpuset.mems":
                    (group / setting).write_text((group.parent / setting).read_text())
        self.cgroups += made
        return made

    def _start(self, name, argv, namespaces=(), cgroups=(), own_pids=True):
        def join():
            for group in cgroups:
                (group / "cgroup.procs").write_text("0")

        home = self.directory / name
        home.mkdir()
        apart = ["setpriv", "--pdeathsig", "KILL", "unshare", "--pid", "--kill-child", *namespaces]
        apart += ["--mount-proc"] if own_pids else []
        argv = [*apart, "tini", "--", sys.executable, "-B", *map(str, argv)]
        with open(home / "output", "w") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            variables = {"PATH": PATH, "HOME": str(home)}
            self.processes.append(subprocess.Popen(argv, cwd=home, env=variables, preexec_fn=join, **streams))
        return self.processes[-1].pid

    def _start_node(self, number):
        name = f"node{number}"
        argv = [HERE / "cluster_machine.py", "node", self.directory, number]
        pid = self._start(name, argv, ["--net", "--uts", "--ipc", "--cgroup"], self._make_cgroups(name))
        tap.wait_until(lambda: os.readlink(f"/proc/{pid}/ns/net") != os.readlink("/proc/self/ns/net"))
        tap.host("ip", "link", "add", name, "up", "master", "cluster", "type", "veth", "peer", "eth0", "netns", pid)
        tap.host("ip", "route", "add", machine.pod_network(number), "via", machine.node_address(number))
        self.nodes[name] = pid

    def _is_ready(self):
        for process in self.processes:
            assert process.poll() is None, [log.read_text() for log in self.directory.glob("*/output")]
        time.sleep(0.1)
        try:
            nodes = self.call("GET", "/api/v1/nodes")["items"]
        except (OSError, AssertionError):
            return False
        return len([node for node in nodes if not node["spec"].get("taints")]) == len(machine.NODES)

    def stop(self):
        if os.getpid() != self.owner:
            return
        for process in self.processes:
            process.kill()
            process.wait()
        deadline = time.monotonic() + 30
        while (left := [group for group in self.cgroups if group.exists()]) and time.monotonic() < deadline:
            subprocess.run(["find", *left, "-depth", "-type", "d", "-delete"], capture_output=True)
            time.sleep(0.1)

    def call(self, method, path, body=None):
        """A call of the API as its administrator, which must succeed."""
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": kind}
        request = urllib.request.Request(SERVER + path, body and json.dumps(body).encode(), headers, method=method)
        secure = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=servers.CA_FILE))
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({}), secure).open(
                request, timeout=60
            ) as reply:
                return json.load(reply)
        except urllib.error.HTTPError as refusal:
            raise AssertionError(refusal.read()) from None

    def kubectl(self, *arguments):
        cache = tempfile.mkdtemp(prefix="kubectl-", dir=os.environ.get("TMPDIR", tap.TOP))
        return tap.host(KUBECTL, "--kubeconfig", self.admin, "--cache-dir", cache, *arguments)

    def add_runtime_class(self, name):
        """The nodes have the runtimes `other`, which is runc, and `gvisor`, once install_gvisor() has run."""
        self.call("POST", "/apis/node.k8s.io/v1/runtimeclasses", {"metadata": {"name": name}, "handler": name})

    def install_gvisor(self, runsc):
        shutil.copy(runsc, self.directory / "runsc")
        shutil.copy(HERE / "runsc-as-runc", self.directory)
        self.add_runtime_class("gvisor")

    @contextlib.contextmanager
    def unplugged(self, node):
        tap.host("ip", "link", "set", node, "down")
        try:
            yield
        finally:
            tap.host("ip", "link", "set", node, "up")


class Namespace:
    """A namespace that is set up as the manual says, and its account."""

    def __init__(self, cluster, name):
        self.cluster, self.name = cluster, name
        self.path = f"/api/v1/namespaces/{name}"
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        cluster.call("POST", "/api/v1/namespaces", {"metadata": {"name": name, "labels": labels}})
        cluster.kubectl("apply", "--validate=false", "--namespace", name, "--filename", ROLE)
        tap.wait_until(lambda: len(self.list("serviceaccounts")) == 2, 60)
        request = {"spec": {"expirationSeconds": 86400}}
        self.token = cluster.call("POST", f"{self.path}/serviceaccounts/cordon/token", request)["status"]["token"]
        self.kubeconfig = self.save(kubeconfig({"token": self.token}, name))

    @staticmethod
    def save(content):
        """In a new file that every user can read."""
        descriptor, path = tempfile.mkstemp(suffix=".json", dir=os.environ.get("TMPDIR", tap.TOP))
        os.close(descriptor)
        return tap.write(path, content, 0o644)

    def list(self, kind="pods"):
        return self.cluster.call("GET", f"{self.path}/{kind}")["items"]

    def settings(self, **options):
        options = {"kubeconfig": self.kubeconfig, "image": IMAGE, **options}
        options = {key: value for key, value in options.items() if value is not None}
        return {"backend": "kubernetes", "backends": {"kubernetes": options}}

    def flags(self, **options):
        return ["--config", self.save(self.settings(**options))]
