"""One machine of the test cluster, in namespaces that cluster.py has made for it.

Usage: cluster_machine.py plane DIRECTORY
       cluster_machine.py node DIRECTORY NUMBER
"""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

API_ADDRESS, API_PORT = "10.77.0.100", 6443
SERVICES, API_SERVICE, PODS = "10.79.0.0/24", "10.79.0.1", "10.78.0.0/16"
COREDNS = "/opt/cordon-tests/coredns/bin/coredns"
PAUSE_IMAGE = "localhost/cordon-pause:1"
NODES = (1, 2)
CGROUPS = Path("/sys/fs/cgroup")
# The kubelet would set these for the whole host, unless it finds them so.
KUBELET_SYSCTLS = {"vm/overcommit_memory": 1, "kernel/panic": 10, "kernel/panic_on_oops": 1}


def node_address(number):
    return f"10.77.0.{number}"


def pod_network(number):
    return f"10.78.{number}.0/24"


def hierarchies():
    """Each cgroup hierarchy as (its mount point, its controllers, this process's group in it)."""
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        yield CGROUPS / (controllers.removeprefix("name=") or "unified"), controllers, group.lstrip("/")


def run(*argv):
    subprocess.run([str(word) for word in argv], check=True)


def repeat(*argv):
    """Runs a command until it succeeds. The cluster gives up on a machine that takes too long."""
    while subprocess.run([str(word) for word in argv], capture_output=True).returncode:
        time.sleep(0.05)


def serve(program, **options):
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    with open(f"{Path(program).name}.log", "w") as log:
        subprocess.Popen([program, *flags], stdout=log, stderr=log)


def save(name, content):
    Path(name).write_text(content if isinstance(content, str) else json.dumps(content))
    return Path(name).absolute()


def plane(top):
    os.mkdir("etcd")
    run("mount", "-t", "tmpfs", "-o", "mode=700", "none", "etcd")
    serve("etcd", data_dir="etcd")
    serve(
        "kube-apiserver",
        etcd_servers="http://127.0.0.1:2379",
        advertise_address=API_ADDRESS,
        secure_port=API_PORT,
        tls_cert_file=top / "server.pem",
        tls_private_key_file=top / "server.key",
        client_ca_file=top / "authority.pem",
        token_auth_file=top / "tokens.csv",
        authorization_mode="RBAC",
        service_cluster_ip_range=SERVICES,
        service_account_issuer="https://cluster.example.test",
        service_account_key_file=top / "accounts.key",
        service_account_signing_key_file=top / "accounts.key",
        kubelet_preferred_address_types="InternalIP",
    )
    repeat("kubectl", "--kubeconfig", top / "admin.json", "get", "--raw", "/readyz")
    common = {"kubeconfig": top / "admin.json", "leader_elect": "false", "secure_port": 0}
    serve("kube-scheduler", **common)
    files = {"flex_volume_plugin_dir": Path("flex").absolute(), "root_ca_file": top / "authority.pem"}
    serve("kube-controller-manager", **common, **files)
    if (top / "services").exists():
        zone = f"kubernetes cluster.local {{\n kubeconfig {top}/admin.json test\n }}"
        serve(COREDNS, conf=save("Corefile", f"cluster.local {{\n bind {API_ADDRESS}\n {zone}\n}}\n"))


def keep_from_the_host():
    """Whatever a node writes, in files, cgroups or sysctls, stays its own."""
    own = list(hierarchies())
    run("umount", "--recursive", CGROUPS)
    run("mount", "-t", "tmpfs", "none", CGROUPS)
    for place, controllers, _ in own:
        place.mkdir()
        kind = ["-t", "cgroup", "-o", controllers] if controllers else ["-t", "cgroup2"]
        run("mount", *kind, "none", place)
    for part in "kernel", "vm":
        run("mount", "--bind", "-o", "ro", f"/proc/sys/{part}", f"/proc/sys/{part}")
    for name, value in KUBELET_SYSCTLS.items():
        run("mount", "--bind", save(name.replace("/", "."), f"{value}\n"), f"/proc/sys/{name}")
    run("mount", "-t", "tmpfs", "none", "/run")
    for name in "lib", "log":
        os.mkdir(name)
        run("mount", "--bind", name, f"/var/{name}")
    run("mount", "--make-rshared", "/")


def join_network(number):
    run("ip", "link", "set", "lo", "up")
    repeat("ip", "link", "set", "eth0", "up")
    run("ip", "address", "add", f"{node_address(number)}/24", "dev", "eth0")
    for other in set(NODES) - {number}:
        run("ip", "route", "add", pod_network(other), "via", node_address(other))
    addresses = {"type": "host-local", "subnet": pod_network(number), "routes": [{"dst": "10.76.0.0/14"}]}
    os.mkdir("cni")
    save("cni/pods.conflist", {"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "ptp", "ipam": addresses}]})


def start_containerd(top):
    settings = f"""version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{PAUSE_IMAGE}"
disable_apparmor = true
# Root may lack CAP_SYS_RESOURCE.
restrict_oom_score_adj = true
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes]
runc = {{ runtime_type = "io.containerd.runc.v2" }}
other = {{ runtime_type = "io.containerd.runc.v2" }}
gvisor = {{ runtime_type = "io.containerd.runc.v2", options = {{ BinaryName = "{top}/runsc-as-runc" }} }}
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "/usr/lib/cni"
conf_dir = "{Path('cni').absolute()}"
"""
    serve("containerd", config=save("containerd.toml", settings))
    for image in sorted(top.glob("*.image")):
        repeat("ctr", "--namespace", "k8s.io", "images", "import", image)


def start_kube_proxy(top):
    """With these at 0, it leaves the host's connection tracking alone."""
    untouched = {
        f"conntrack_{name}": 0 for name in ("max_per_core", "tcp_timeout_established", "tcp_timeout_close_wait")
    }
    serve("kube-proxy", kubeconfig=top / "admin.json", cluster_cidr=PODS, oom_score_adj=0, **untouched)


def node(top, number):
    socket.sethostname(f"node{number}")
    keep_from_the_host()
    join_network(number)
    start_containerd(top)
    settings = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        # Only the tests can reach this network.
        "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
        "authorization": {"mode": "AlwaysAllow"},
        "cgroupDriver": "cgroupfs",
        "failCgroupV1": False,
        "failSwapOn": False,
        "oomScoreAdj": 0,
        "resolvConf": "",
        "makeIPTablesUtilChains": False,
        "volumePluginDir": str(Path("flex").absolute()),
        "evictionHard": {"memory.available": "100Mi"},
        "imageGCHighThresholdPercent": 100,
    }
    repeat("kubectl", "--kubeconfig", top / "admin.json", "get", "--raw", "/readyz")
    if (top / "services").exists():
        settings.update(clusterDNS=[API_ADDRESS], clusterDomain="cluster.local")
        start_kube_proxy(top)
    serve("kubelet", config=save("kubelet.json", settings), kubeconfig=top / "admin.json", node_ip=node_address(number))


if __name__ == "__main__":
    {"plane": plane, "node": node}[sys.argv[1]](Path(sys.argv[2]), *map(int, sys.argv[3:]))
    signal.pause()
