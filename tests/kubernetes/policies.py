"""Stands in for a network plugin's enforcement of NetworkPolicy, which no package gives.

Usage: policies.py KUBECONFIG NODE_PID...

It filters what the nodes forward. Like many real plugins, it leaves a pod's own node open. It knows `matchLabels` and
`ipBlock`, but no ports, and ignores every policy of a namespace whose name starts with "ignored".
"""

import json
import queue
import subprocess
import sys
import threading

SIDES = {"Egress": ("egress", "to", "-s", "-d"), "Ingress": ("ingress", "from", "-d", "-s")}


def follow(kubeconfig, path, events):
    while True:
        argv = ["kubectl", "--kubeconfig", kubeconfig, "get", "--raw", f"{path}?watch=true"]
        with subprocess.Popen(argv, stdout=subprocess.PIPE) as watch:
            for line in watch.stdout:
                events.put(json.loads(line))


def selected(pods, namespace, selector):
    """The addresses of the pods that a selector picks."""
    wanted = selector.get("matchLabels", {}).items()
    for pod in pods:
        if pod["metadata"]["namespace"] == namespace and wanted <= pod["metadata"].get("labels", {}).items():
            yield pod["status"]["podIP"]


def addresses_of(peer, namespace, pods, namespaces):
    if "ipBlock" in peer:
        return [peer["ipBlock"]["cidr"]]
    names = [namespace]
    if "namespaceSelector" in peer:
        wanted = peer["namespaceSelector"].get("matchLabels", {}).items()
        names = [each["name"] for each in namespaces if wanted <= each["labels"].items()]
    return [address for name in names for address in selected(pods, name, peer.get("podSelector", {}))]


def chain(side, policies, pods, namespaces):
    """What any policy allows comes first. The rest is dropped, for the pods that some policy selects."""
    field, peers_field, own_flag, peer_flag = SIDES[side]
    allowed, dropped = set(), set()
    for policy in policies:
        namespace, spec = policy["metadata"]["namespace"], policy["spec"]
        if namespace.startswith("ignored") or side not in spec["policyTypes"]:
            continue
        for address in selected(pods, namespace, spec["podSelector"]):
            start = f"-A {side} {own_flag} {address}"
            dropped.add(f"{start} -j DROP")
            for rule in spec.get(field, []):
                if peers_field not in rule:
                    allowed.add(f"{start} -j RETURN")
                for peer in rule.get(peers_field, []):
                    others = addresses_of(peer, namespace, pods, namespaces)
                    allowed.update(f"{start} {peer_flag} {other} -j RETURN" for other in others)
    return [*sorted(allowed), *sorted(dropped)]


def ruleset(objects):
    policies = [each for each in objects if each["kind"] == "NetworkPolicy"]
    pods = [each for each in objects if each["kind"] == "Pod" and "podIP" in each["status"]]
    pods = [pod for pod in pods if pod["status"]["phase"] in ("Pending", "Running")]
    namespaces = [each["metadata"] for each in objects if each["kind"] == "Namespace"]
    # The table `filter` is kube-proxy's.
    lines = ["*mangle", *(f":{side} -" for side in SIDES)]
    lines.append("-A FORWARD -m conntrack --ctstate ESTABLISHED -j ACCEPT")
    for side in SIDES:
        lines += [f"-A FORWARD -j {side}", *chain(side, policies, pods, namespaces)]
    return "\n".join([*lines, "COMMIT", ""])


def main(kubeconfig, *nodes):
    events, objects, applied = queue.Queue(), {}, None
    for path in "/api/v1/pods", "/api/v1/namespaces", "/apis/networking.k8s.io/v1/networkpolicies":
        threading.Thread(target=follow, args=(kubeconfig, path, events), daemon=True).start()
    while True:
        event = events.get()
        uid = event["object"]["metadata"].get("uid")
        objects[uid] = event["object"]
        if event["type"] == "DELETED":
            del objects[uid]
        if not events.empty() or (rules := ruleset(objects.values())) == applied:
            continue
        for pid in nodes:
            subprocess.run(["nsenter", "--target", pid, "--net", "iptables-restore"], input=rules.encode(), check=True)
        applied = rules


main(*sys.argv[1:])
