#!/usr/bin/python3
"""The shipped manifests and image of `cordon serve`, on a real cluster of two nodes. The tests follow one another."""
import http.client
import os
import socket
import subprocess
import sys
import time

HERE = os.path.dirname(os.path.realpath(__file__))
sys.path[:0] = HERE + "/../lib", HERE + "/../kubernetes"
import builder
import cluster as clusters
import serve_image
from replicas import balance
from serving import KEY, Server, copy_clients, node
from tap import PREFIX, ROOT, TOP, contains, equal, host, main, test, wait_until, write
from trees import debian_tree

SANDBOX_IMAGE = "localhost/debian:1"
TREE = debian_tree("replicas-tree", "python3", "nodejs", "git", "procps", "curl")
SPACE = "/api/v1/namespaces/cordon-serve"
PORT = 8790


class Remote(Server):
    """A server that the cluster runs."""

    def __init__(self, address):
        self.address, self.key = address, KEY

    def connect(self):
        return http.client.HTTPConnection(self.address, PORT, timeout=90)


def sandbox_image():
    root = subprocess.check_output(["tar", "-c", "--exclude=./var/cache", "--exclude=./dev/*", "-C", TREE, "."])
    return builder.Image(root, env=["PATH=/usr/bin:/bin"], base=False, level=0)


def add_disk(index):
    """The cluster has no provisioner. This also keeps each replica on a node of its own."""
    name = f"node{index + 1}"
    (TOP / name).mkdir()
    on_node = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [name]}]}
    spec = {"capacity": {"storage": "20Gi"}, "accessModes": ["ReadWriteOnce"], "local": {"path": str(TOP / name)}}
    spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [on_node]}}
    spec["claimRef"] = {"namespace": "cordon-serve", "name": f"state-cordon-{index}"}
    cluster.call("POST", "/api/v1/persistentvolumes", {"metadata": {"name": name}, "spec": spec})


def pod(index):
    found = cluster.call("GET", f"{SPACE}/pods?fieldSelector=metadata.name=cordon-{index}")["items"]
    return found[0] if found else {"status": {}}


def soon(condition, seconds=90):
    return wait_until(lambda: condition() or time.sleep(0.3), seconds)


def is_ready(index):
    found = pod(index)
    is_up = any(each["ready"] for each in found["status"].get("containerStatuses", []))
    return is_up and "deletionTimestamp" not in found["metadata"]


def replica(index):
    try:
        soon(lambda: is_ready(index))
    except AssertionError:
        print(cluster.kubectl("describe", "--namespace", "cordon-serve", "pod", f"cordon-{index}"), file=sys.stderr)
        print(cluster.kubectl("logs", "--namespace", "cordon-serve", f"cordon-{index}"), file=sys.stderr)
        raise
    return Remote(pod(index)["status"]["podIP"])


def is_open(address):
    with socket.socket() as probe:
        probe.settimeout(2)
        return probe.connect_ex((address, PORT)) == 0


def both():
    found = replica(0), replica(1)
    soon(lambda: all(is_open(each.address) and each.request("GET", "/sandboxes").status == 200 for each in found))
    for box in found[0].sandboxes():
        found[0].request("DELETE", f"/sandboxes/{box['sandboxID']}")
    return found


def is_unavailable(reply):
    equal(reply.status, 503)
    contains(reply.json["message"], "replica 1")


def sandbox_pods():
    running = [each for each in sandboxes.list() if each["status"]["phase"] == "Running"]
    return [each for each in running if "cordon/ready" not in each["metadata"]["labels"]]


def install():
    """As the manual says."""
    manifests = (PREFIX / "share/cordon/conf/kubernetes/serve.yaml").read_text()
    changed = write(TOP / "serve.yaml", manifests.replace("docker.io/library/python:3.12", SANDBOX_IMAGE))
    cluster.kubectl("apply", "--filename", changed)
    cluster.kubectl("create", "secret", "generic", "cordon", "--namespace", "cordon-serve", f"--from-literal=key={KEY}")


copy_clients()
cluster = clusters.start({serve_image.NAME: serve_image.build(), SANDBOX_IMAGE: sandbox_image()}, services=True)
sandboxes = clusters.Namespace(cluster, "cordon")
add_disk(0)
add_disk(1)
install()
service = Remote(cluster.call("GET", f"{SPACE}/services/cordon")["spec"]["clusterIP"])
replica(0)


@test(users=[ROOT], seconds=600)
def only_labelled_namespaces_can_call():
    first, second = replica(0), replica(1)
    equal([pod(index)["spec"]["nodeName"] for index in (0, 1)], ["node1", "node2"])
    equal([is_open(first.address), is_open(second.address)], [False, False])
    clients = clusters.Namespace(cluster, "clients")
    on_node1 = {"spec": {"nodeSelector": {"kubernetes.io/hostname": "node1"}}}
    run = PREFIX / "bin/cordon", "run", *clients.flags(image=SANDBOX_IMAGE, pod=on_node1), "--network", "all", "--"
    fetch = "curl", "-sm3", f"http://cordon.cordon-serve:{PORT}/health"
    equal(subprocess.run([*run, *fetch], capture_output=True).returncode, 28)
    cluster.kubectl("label", "namespace", "clients", "cordon/client=true")
    soon(lambda: subprocess.run([*run, *fetch], capture_output=True).stdout == b'{"status":"ok"}')

    # As for a load balancer outside the cluster, which is where the other tests call from.
    outside = {"podSelector": {}, "ingress": [{"from": [{"ipBlock": {"cidr": "10.77.0.0/24"}}]}]}
    path = "/apis/networking.k8s.io/v1/namespaces/cordon-serve/networkpolicies"
    cluster.call("POST", path, {"metadata": {"name": "outside"}, "spec": outside})


@test(users=[ROOT], seconds=600)
def the_account_can_do_nothing_in_its_own_namespace():
    account = "--as", "system:serviceaccount:cordon-serve:cordon-serve"
    rights = {
        name: cluster.kubectl("auth", "can-i", "--list", "--namespace", name, *account)
        for name in ("cordon", "cordon-serve")
    }
    equal(["pods" in rights["cordon"], "pods" in rights["cordon-serve"]], [True, False])
    assert "secrets" not in rights["cordon"] + rights["cordon-serve"]


CASES = "sdk.mjs commands", "sdk.mjs terminals", "sdk.mjs ports", "sdk.mjs python", "cluster.mjs work"


@test(users=[ROOT], seconds=600, each=CASES)
def the_official_client_works_through_the_wrong_replica(case):
    url = balance(*(f"{each.address}:{PORT}" for each in both()))
    # A pod with a closed network has no IPv6.
    node(url, *case.split(), ANY_ADDRESS="0.0.0.0")


@test(users=[ROOT], seconds=600)
def one_is_killed_and_the_other_goes_on():
    first, second = both()
    own, saved, unsaved = first.create(), second.create().on(first), second.create().on(first)
    own.sh("echo own >file; sleep 999 >/dev/null 2>&1 &")
    saved.sh("echo kept >file")
    equal(saved.call("pause").status, 204)
    container = pod(1)["status"]["containerStatuses"][0]["containerID"].removeprefix("containerd://")
    on_node2 = "nsenter", "--target", cluster.nodes["node2"], "--mount"
    host(*on_node2, "ctr", "--namespace", "k8s.io", "task", "kill", "--signal", "KILL", container)
    start = time.monotonic()
    is_unavailable(saved.call("connect"))
    assert time.monotonic() - start < 5
    equal(own.sh("cat file; pgrep -cx sleep"), "own\n1\n")
    equal(first.create().sh("echo new"), "new\n")

    soon(lambda: saved.call("connect").status == 201)
    equal((saved.sh("cat file"), unsaved.call("connect").status), ("kept\n", 404))
    equal(pod(1)["status"]["containerStatuses"][0]["restartCount"], 1)
    # The pods of the killed replica have ended with it.
    soon(lambda: len(sandbox_pods()) == 3)


@test(users=[ROOT], seconds=600)
def a_rolling_restart_keeps_the_files_of_running_sandboxes():
    boxes = [each.create(timeout=900).on(service) for each in both()]
    for box in boxes:
        box.sh(f"echo {box.id} >file")
    cluster.kubectl("rollout", "restart", "--namespace", "cordon-serve", "statefulset/cordon")
    cluster.kubectl("rollout", "status", "--namespace", "cordon-serve", "statefulset/cordon", "--timeout", "400s")
    soon(lambda: all(each.request("GET", "/sandboxes").status == 200 for each in (replica(0), replica(1))))
    for box in boxes * 4:
        equal(box.sh("cat file"), f"{box.id}\n")


@test(users=[ROOT], seconds=600)
def a_full_namespace_leaves_the_replicas_ready():
    first, second = both()
    box = second.create().on(first)
    quota = {"metadata": {"name": "full"}, "spec": {"hard": {"pods": "1"}}}
    cluster.call("POST", f"{sandboxes.path}/resourcequotas", quota)
    try:
        wait_until(lambda: sandboxes.list("resourcequotas")[0]["status"].get("used"), 60)
        cluster.call("DELETE", f"{sandboxes.path}/pods?labelSelector=cordon/ready&gracePeriodSeconds=0")
        refusal = first.try_create()
        equal(refusal.status, 429)
        contains(refusal.json["message"], "exceeded quota")
        # /health keeps its answer for a minute.
        time.sleep(62)
        equal([each.request("GET", "/health").status for each in (first, second)], [200, 200])
        box.on(service).kill()
    finally:
        cluster.call("DELETE", f"{sandboxes.path}/resourcequotas/full")


@test(users=[ROOT], seconds=600)
def a_replica_whose_node_vanishes_is_named_within_seconds():
    """It comes last, since the node takes a while to find the cluster again."""
    first, second = both()
    box = second.create().on(first)
    connection, stream = box.begin("sleep 999")
    with cluster.unplugged("node2"):
        start = time.monotonic()
        is_unavailable(box.call("connect"))
        try:
            stream.read()
        except http.client.IncompleteRead:
            assert time.monotonic() - start < 12
        else:
            raise AssertionError("a stream that was cut seemed whole")
        equal(first.request("GET", "/cordon/status").json["count"], 0)


main()
