#!/usr/bin/python3
"""The kubernetes backend on a real cluster of two nodes: Debian's tools, gVisor, and a pool of 50."""
import collections
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

HERE = os.path.dirname(os.path.realpath(__file__))
sys.path[:0] = HERE + "/../lib", HERE + "/../kubernetes", HERE + "/../python"
import builder
import cluster as clusters
import egress_suite
import file_suite
import servers
from installed import cordon
from mcp_client import Client
from tap import CORDON, USER, conform, contains, equal, main, output, test, wait_until, write
from trees import debian_tree

SIZE = 50
DEBIAN = "localhost/debian:1"
TREE = debian_tree("kubernetes-tree", "python3", "git", "curl", "ca-certificates", "bind9-dnsutils")
# Debian 12's is too old to mount in a user namespace.
RUNSC = debian_tree("trixie-runsc-tree", "runsc", release="trixie") / "usr/bin/runsc"


def debian_image():
    root = subprocess.check_output(["tar", "-c", "--exclude=./var/cache", "--exclude=./dev/*", "-C", TREE, "."])
    return builder.Image(root, env=["PATH=/usr/bin:/bin"], base=False, level=0)


cluster = clusters.start({DEBIAN: debian_image()})
cluster.install_gvisor(RUNSC)
space = clusters.Namespace(cluster, "system")
RUNTIMES = {"runc": None, "gvisor": "gvisor"}


@test(users=[USER], each=RUNTIMES, seconds=600)
def an_agent_does_ordinary_work_in_debian(runtime):
    options = space.flags(image=DEBIAN, runtime_class=RUNTIMES[runtime])
    web = servers.nginx(git=True)
    servers.repository(web, "project")
    script = f"""set -e; git clone -q http://{egress_suite.NAME}:{web.http}/git/project; cd project
        echo new >new; git add new; git -c user.name=a -c user.email=a@example.test commit -qm more
        git status --short; id -un; df . >/dev/null; dig +short {egress_suite.NAME} | cut -d. -f1
        python3 -c 'import multiprocessing as m; print(m.Pool(2).map(abs, [-1, -2]))'"""
    equal(output(script, *options, *egress_suite.allow(web.http)), "user\n127\n[1, 2]\n")
    write("in/given", "6")
    output("echo $(($(cat in/given) * 7)) >answer", *options, "--in", "in", "--out", "back")
    equal(open("back/answer").read(), "42\n")
    with Client(*options) as client:
        client.call("execute_code", code="x = 6", language="python", context="main")
        contains(client.call("execute_code", code="print(x * 7)", language="python", context="main")["stdout"], "42")


@test(users=[USER], seconds=1800)
def the_suites_pass_under_gvisor():
    """The stand-in for gVisor's shim makes no cgroups, so the limits on memory and processors are left out."""
    options = space.flags(image=clusters.CLIENTS_IMAGE, runtime_class="gvisor")
    checks = "input comes", "signalled", "terminal", "files:", "timeout:", "process_tree:", "allowlist:", "secrets:"
    equal(conform("kubernetes", *options, *checks), {"files", "timeout", "process_tree", "allowlist", "secrets"})
    equal(file_suite.run(*options), "tar")
    for check in egress_suite.CHECKS + egress_suite.SOCKET_CHECKS:
        egress_suite.run(check, *options)
    script = "uname -r; ip -o link | cut -d: -f2"
    release, *devices = output(script, *options).split()
    assert release != os.uname().release and devices == ["lo"], (release, devices)
    contains(output(script, *options, "--network", "all"), "eth0")
    equal(space.list(), [])


@test(users=[USER], seconds=300)
def a_pod_under_gvisor_ends_when_its_owner_is_killed():
    """The stand-in for gVisor's shim does not see a container end, so this asks whether anything still runs in it."""
    own = clusters.Namespace(cluster, "killed")

    def answers():
        argv = [
            clusters.KUBECTL,
            "--kubeconfig",
            own.kubeconfig,
            "exec",
            own.list()[0]["metadata"]["name"],
            "--",
            "true",
        ]
        return subprocess.run(argv, capture_output=True, timeout=60).returncode == 0

    argv = [CORDON, "run", *own.flags(runtime_class="gvisor"), "--network", "all", "sh", "-c", "echo; sleep 500"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE) as child:
        equal(child.stdout.readline(), b"\n")
        assert answers()
        child.kill()
    wait_until(lambda: not answers(), 60)


@test(users=[USER], seconds=1200)
def fifty_sandboxes_spread_over_both_nodes():
    # The nodes share this machine's processors, so fifty pods at once start slowly.
    with cordon.Pool(SIZE, **space.settings(timeout="2m")) as pool, ThreadPoolExecutor(SIZE) as threads:
        boxes = list(threads.map(lambda _: pool.take(), range(SIZE)))
        results = threads.map(lambda box: box.run(["sh", "-c", "ls; id -u | tee mark"]), boxes)
        users = [int(result.stdout) for result in results]
        nodes = {pod["spec"]["securityContext"]["runAsUser"]: pod["spec"].get("nodeName") for pod in space.list()}
        counts = collections.Counter(nodes[user] for user in users)
        equal(set(counts), {"node1", "node2"})
        assert min(counts.values()) >= SIZE * 0.4, counts
        list(threads.map(lambda box: box.close(), boxes))
    wait_until(lambda: not space.list())


main()
