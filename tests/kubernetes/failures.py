"""Each failure gives a prompt error that names its cause. No command runs twice, and nothing is left."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor

import cluster as clusters
import scene
from credentials import Proxy
from scene import cluster, flags, lasting, lost, usual
from suites import once
from tap import ROOT, equal, output, refused, test, wait_until

OPEN = "--network", "all"


def on_node(name):
    return {"spec": {"nodeSelector": {"kubernetes.io/hostname": name}}}


def all_refused(*cases, seconds=40):
    """At once, since each spends most of its time waiting."""
    start = time.monotonic()
    with ThreadPoolExecutor(len(cases)) as threads:
        list(threads.map(lambda case: refused(*case), cases))
    assert time.monotonic() - start < seconds


def without(right):
    """A namespace whose role lacks one verb, or all, on a resource."""
    resource, _, verb = right.partition(" ")
    space = scene.namespace()
    path = f"/apis/rbac.authorization.k8s.io/v1/namespaces/{space.name}/roles/cordon"
    rules = cluster.call("GET", path)["rules"]
    for rule in rules:
        if resource in rule["resources"]:
            rule["verbs"] = [each for each in rule["verbs"] if verb and each != verb] or ["update"]
    cluster.call("PATCH", path, {"rules": rules})
    return space


@once
def a_missing_right_is_named():
    spaces = {right: without(right) for right in ("pods create", "pods watch", "pods/exec", "networkpolicies")}
    all_refused(
        ([*spaces["pods create"].flags(), *OPEN], 'cannot create resource "pods"', "role.yaml"),
        ([*spaces["pods watch"].flags(), *OPEN], 'cannot watch resource "pods"', "role.yaml"),
        ([*spaces["pods/exec"].flags(), *OPEN], 'resource "pods/exec"', "role.yaml"),
        (spaces["networkpolicies"].flags(), 'cannot list resource "networkpolicies"', "role.yaml"),
        ([*flags(namespace="kube-system"), *OPEN], 'in the namespace "kube-system"'),
    )
    equal([pod for space in spaces.values() for pod in space.list()], [])


@once
def a_full_quota_is_named_and_a_closed_sandbox_frees_its_share():
    space = scene.namespace()
    quota = {"metadata": {"name": "small"}, "spec": {"hard": {"pods": "1", "limits.cpu": "9"}}}
    cluster.call("POST", f"{space.path}/resourcequotas", quota)
    wait_until(lambda: space.list("resourcequotas")[0]["status"].get("used"), 60)
    options = [*space.flags(), *OPEN, "--cpus", "1"]
    refused([*space.flags(), *OPEN], "must specify limits.cpu", "--cpus")
    with lasting(*options, space=space) as child:
        refused(options, "exceeded quota: small", "pods=1")
        equal(child.communicate()[1], "")
    wait_until(lambda: space.list("resourcequotas")[0]["status"]["used"]["pods"] == "0")


@once
def a_pod_that_cannot_start_says_why():
    """The registry is a closed port of the node's own loopback."""
    cluster.add_runtime_class("absent")
    no_shell = {"spec": {"containers": [{"name": "sandbox", "command": ["/bin/missing"]}]}}
    all_refused(
        ([*flags(image="127.0.0.1:9/absent:1"), *OPEN], "cannot pull the image '127.0.0.1:9/absent:1'", "refused"),
        ([*flags(image="Not An Image"), *OPEN], "InvalidImageName"),
        ([*flags(pod=no_shell), *OPEN], "cannot start", "/bin/missing"),
        ([*flags(pod=on_node("node9"), schedule_timeout=3), *OPEN], "no node took", "node affinity/selector"),
        ([*flags(runtime_class="unknown"), *OPEN], 'RuntimeClass "unknown" not found'),
        ([*flags(runtime_class="absent", timeout=6), *OPEN], "FailedCreatePodSandBox", 'no runtime for "absent"'),
    )
    equal(usual.list(), [])


@once
def an_eviction_is_named():
    with lasting(*flags()) as child:
        metadata = {"name": child.pod["metadata"]["name"]}
        cluster.call(
            "POST", f"{child.path}/eviction", {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": metadata}
        )
        lost(child, metadata["name"], "was evicted")


@once
def a_cut_stream_is_named():
    proxy = Proxy()
    kubeconfig = usual.save(clusters.kubeconfig({"token": usual.token}, usual.name, **{"proxy-url": proxy.url}))
    with lasting(*flags(kubeconfig=kubeconfig)) as child:
        proxy.cut()
        lost(child, "the stream to the pod", "was cut")


@once
def a_pod_ends_when_its_owner_is_killed_and_the_next_run_removes_it():
    with lasting(*flags(), script="setsid sleep 500 & echo started; sleep 500") as child:
        child.send_signal(signal.SIGKILL)
    scene.await_end(child.path)
    output("true", *flags())
    equal(usual.list(), [])


@once
def a_pod_that_nobody_connects_to_ends():
    """As when its owner is killed while it starts. The copy of a real one waits for less time."""
    with lasting(*flags()) as child:
        child.communicate()
    spec = child.pod["spec"]
    spec["containers"][0]["command"][-1] = "1"
    cluster.call("POST", f"{usual.path}/pods", {"metadata": {"name": "unclaimed"}, "spec": spec})
    scene.await_end(f"{usual.path}/pods/unclaimed")
    scene.clear()


@test(users=[ROOT], seconds=300)
def a_node_that_vanishes_is_named():
    """It comes last, since the node takes a while to find the cluster again."""
    options = [*flags(pod=on_node("node2"), timeout=6), *OPEN]
    with lasting(*options) as child, cluster.unplugged("node2"):
        refused(options, "the node node2 did not take up the pod")
        lost(child, "did not answer within 6 s", "its node node2 may be gone")
