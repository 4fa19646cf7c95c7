"""The suites that every backend must pass, and what is particular to a pod."""

import os
import subprocess
import traceback
from concurrent.futures import ThreadPoolExecutor

import egress_suite
import file_suite
import scene
import servers
from cluster import CLIENTS_IMAGE
from manual import check_guarantees
from scene import cluster, flags, usual
from tap import USER, build, conform, data, equal, host, output, refused, test, wait_until

once = test(users=[USER], seconds=600)
FAST_CLOCK = build("tests/kubernetes/fast-clock.c", "fast-clock.so")


def claimed(*options):
    return set(next(row["enforces"] for row in data("backends", *options)["backends"] if row["name"] == "kubernetes"))


@once
def every_claim_is_proved():
    """The control of `network` needs the host's loopback, which no pod reaches. network.py proves that claim."""
    proved = conform("kubernetes", *flags(ready=2), "--other-image", CLIENTS_IMAGE)
    equal(proved | {"network"}, claimed(*flags()))
    check_guarantees("kubernetes", proved | {"network"})
    equal(scene.owned(), [])
    scene.clear()


@once
def files_work():
    equal(file_suite.run(*flags()), "tar")


@once
def allowlists_and_secrets_work_with_real_clients():
    """Each in a directory of its own, and all at once, since they spend most of their time waiting for pods."""
    options = flags(image=CLIENTS_IMAGE)
    children = []
    for check in [*egress_suite.CHECKS, "a_half_close_loses_nothing"]:
        os.mkdir(check)
        if pid := os.fork():
            children.append(pid)
            continue
        try:
            os.chdir(check)
            egress_suite.run(check, *options)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    equal([os.waitpid(pid, 0)[1] for pid in children], [0] * len(children))


@once
def a_published_port_is_reached():
    port = servers.free_port()
    script = "echo hello >index.html; httpd -p 80 && echo started && cat"
    with scene.lasting(*flags(), "--publish", f"{port}:80", script=script) as child:
        equal(host("curl", "-fsS", f"http://127.0.0.1:{port}/"), "hello\n")
        child.stdin.close()
        equal(child.wait(), 0)


@test
def a_pod_is_restricted_holds_no_token_and_carries_the_limits():
    """The namespace admits only `restricted` pods."""
    script = """id -u >id; stat -c %u . ~ >>id; env >env; find /run /var/run -type f -o -type p >found 2>/dev/null
        echo started; cat id found; echo "$FROM_IMAGE"; grep -c KUBERNETES env; touch /open/a || echo read-only"""
    with scene.lasting(
        *flags(), "--memory", "200M", "--cpus", "1.5", "--disk", "64M", script=script + "; cat"
    ) as child:
        spec = child.pod["spec"]
        equal(spec["containers"][1]["resources"]["limits"], {"memory": str(200 << 20), "cpu": "1500m"})
        equal([volume["emptyDir"].get("sizeLimit") for volume in spec["volumes"]], [None, str(64 << 20)])
        equal(cluster.kubectl("logs", "--namespace", usual.name, child.pod["metadata"]["name"], "--all-containers"), "")
        child.stdin.close()
        user = spec["securityContext"]["runAsUser"]
        equal(child.stdout.read(), f"{user}\n" * 3 + "two\nlines\n0\nread-only\n")
        equal(child.wait(), 0)
    equal(scene.owned(), [])


@once
def large_streams_arrive_whole():
    content = os.urandom(1 << 20) * 24
    argv = ["cordon", "run", *flags(), "--", "sh", "-c", "cat; kill -9 -1 2>/dev/null; echo >&2 alive"]
    done = subprocess.run(argv, input=content, capture_output=True)
    assert (done.returncode, done.stderr, done.stdout == content) == (0, b"alive\n", True), done.stderr


@once
def a_patch_merges_and_cannot_lift_a_limit():
    container = {"name": "sandbox", "env": [{"name": "A", "value": "b"}], "resources": {"limits": {"memory": "9G"}}}
    container["volumeMounts"] = [{"name": "more", "mountPath": "/more"}]
    spec = {"containers": [container], "volumes": [{"name": "more", "emptyDir": {}}], "hostname": None}
    spec.update(nodeSelector={"kubernetes.io/hostname": "node2"}, securityContext={"runAsUser": 1000})
    patch = {"metadata": {"labels": {"team": "x", "cordon/network": "probe"}}, "spec": spec}
    cluster.add_runtime_class("other")
    options = [*flags(pod=patch, runtime_class="other"), "--network", "all", "--memory", "100M"]
    script = 'touch /more/a; [ "$A $(id -u)" = "b 1000" ] && [ $(hostname) != cordon ] && echo started; cat'
    with scene.lasting(*options, script=script) as child:
        equal((child.pod["spec"]["nodeName"], child.pod["spec"]["runtimeClassName"]), ("node2", "other"))
        equal(child.pod["spec"]["containers"][1]["resources"]["limits"], {"memory": str(100 << 20)})
        equal([child.pod["metadata"]["labels"][name] for name in ("team", "cordon/network")], ["x", "open"])
        child.stdin.close()
        equal(child.wait(), 0)
    # Pods that share a user id would share a limit on processes.
    refused([*flags(pod=patch), "--network", "all", "--pids", "50"], "pids")
    refused([*flags(pod=patch), "--network", "all", "--disk", "10M"], "disk")
    refused([*flags(pod={"spec": {"nodeSelectr": {}}}), "--network", "all"], "unknown field", "nodeSelectr")
    refused([*flags(pod={"spec": {"hostPID": True}}), "--network", "all"], "violates PodSecurity")
    equal(scene.owned(), [])


@once
def ready_pods_are_taken_once_each_and_replaced():
    def waiting():
        pods = [pod for pod in usual.list() if "cordon/ready" in pod["metadata"]["labels"]]
        return {str(pod["spec"]["securityContext"]["runAsUser"]) for pod in pods if pod["status"]["phase"] == "Running"}

    def run(_):
        """A pod's age must not be judged by this machine's clock, which is an hour fast here."""
        variables = dict(os.environ, LD_PRELOAD=FAST_CLOCK)
        return output("ls; id -u | tee mark", *flags(ready=3), "--network", "all", env=variables).strip()

    run(0)
    wait_until(lambda: len(waiting()) == 3, 60)
    before = waiting()
    with ThreadPoolExecutor() as threads:
        equal(set(threads.map(run, range(3))), before)
    wait_until(lambda: len(waiting()) >= 3, 60)
    assert len(usual.list()) <= 6
    equal(usual.list()[0]["spec"]["containers"][1]["resources"]["limits"], {"memory": str(2 << 30)})
    # Those were made for other limits.
    before = waiting()
    assert output("id -u", *flags(ready=1), "--network", "all", "--memory", "64M").strip() not in before
    scene.clear()
