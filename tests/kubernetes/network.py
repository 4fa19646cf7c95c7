"""The closed network: the guest's part, and the proof of the cluster's."""

import contextlib
import ctypes
import os
import select
import socket
import sys

import cluster as clusters
import cluster_machine as machine
import scene
from scene import cluster, flags
from suites import claimed, once
from tap import ROOT, equal, host, output, refused, test

PORT = 7100
LOOPBACK_CHECK, NETWORK_CHECK = scene.source("loopback-check.py"), scene.source("network-check.py")
PYTHON = "--image", clusters.CLIENTS_IMAGE


@contextlib.contextmanager
def on(node):
    """Sockets that are made meanwhile are the node's."""
    with open("/proc/thread-self/ns/net") as own, open(f"/proc/{cluster.nodes[node]}/ns/net") as other:
        assert ctypes.CDLL(None).setns(other.fileno(), 0) == 0
        yield
        assert ctypes.CDLL(None).setns(own.fileno(), 0) == 0


def listen():
    datagrams = socket.socket(type=socket.SOCK_DGRAM)
    datagrams.bind(("", PORT))
    return [datagrams, socket.create_server(("", PORT), backlog=500)]


def arrivals(listeners):
    """What each datagram said, and a line for each connection."""
    seen = set()
    while ready := select.select(listeners, [], [], 0.2)[0]:
        for listener in ready:
            if listener.type == socket.SOCK_DGRAM:
                seen.add(listener.recv(99).decode())
            else:
                seen.add(f"{listener.accept()[0].getsockname()[0]} connected")
    return seen


@test(users=[ROOT], seconds=300)
def no_listener_hears_a_closed_pod_not_even_on_its_own_node():
    """The stand-in for a network plugin leaves the pod's node open, so there only the guest can close it."""
    listeners = listen()
    for node in cluster.nodes:
        with on(node):
            listeners += listen()
    addresses = [machine.API_ADDRESS, *map(machine.node_address, machine.NODES)]
    options = [*flags(), *PYTHON, "--env", f"CODE={NETWORK_CHECK}"]
    script = f'python3 -c "$CODE" {PORT} {" ".join(addresses)}'
    output(script, *options)
    equal(arrivals(listeners), set())
    output(script, *options, "--network", "all")
    wanted = {f"{address} {how}" for address in addresses for how in ("connected", "plain 3", "disconnected 2")}
    equal(wanted - arrivals(listeners), set())


@test(users=[ROOT], each=["none", "all"])
def the_node_reaches_a_listener_inside_only_with_the_network_open(network):
    code = f"""import ctypes, select, socket, sys
streams, datagrams = socket.create_server(("", {PORT})), socket.socket(type=socket.SOCK_DGRAM)
datagrams.bind(("", {PORT}))
ctypes.CDLL(None).connect(datagrams.fileno(), bytes(16), 16)  # this frees it from its device
print("started", flush=True)
sys.stdin.read()
print(len(select.select([streams, datagrams], [], [], 0.2)[0]))"""
    options = [*flags(), *PYTHON, "--network", network, "--env", f"CODE={code}"]
    with scene.lasting(*options, script='python3 -c "$CODE"') as child:
        address = child.pod["status"]["podIP"], PORT
        with on(child.pod["spec"]["nodeName"]):
            socket.socket(type=socket.SOCK_DGRAM).sendto(b"x", address)
            equal(socket.socket().connect_ex(address) == 0, network == "all")
        equal(child.communicate()[0], "2\n" if network == "all" else "0\n")


@once
def loopback_works_as_outside_and_other_addresses_fail_at_once():
    script = f"""python3 -c "$CODE"; nc {machine.API_ADDRESS} {PORT} 2>&1 | grep -c 'Network is unreachable'
        python3 -c 'import socket; socket.socket(socket.AF_INET6)' 2>&1 | grep -c 'family not supported'"""
    inside = output(script, *flags(), *PYTHON, "--env", f"CODE={LOOPBACK_CHECK}")
    equal(inside, host(sys.executable, "-c", LOOPBACK_CHECK) + "1\n1\n")


@once
def a_cluster_that_ignores_network_policy_is_refused():
    space = scene.namespace("ignored")
    refused(space.flags(), "ignores NetworkPolicy", "--network all")
    assert "network" not in claimed(*space.flags())
    equal(space.list(), [])


@once
def the_proof_lasts_until_a_policy_changes():
    space = scene.namespace()
    policies = f"/apis/networking.k8s.io/v1/namespaces/{space.name}/networkpolicies"

    def add_policy(name, **rules):
        spec = {"podSelector": {}, "policyTypes": ["Ingress", "Egress"], **rules}
        cluster.call("POST", policies, {"metadata": {"name": name}, "spec": spec})

    add_policy("deny-by-default")
    assert "network" not in claimed(*space.flags())
    equal(output("echo ran", *space.flags()), "ran\n")
    assert "network" in claimed(*space.flags())
    # Policies add up, so this one opens every pod. A new proof would begin with a pod, which the image now prevents.
    add_policy("allow-all", egress=[{}])
    refused(space.flags(image="Not An Image"), "prove that the network is closed")
    assert "network" not in claimed(*space.flags())
    cluster.call("DELETE", f"{policies}/cordon-closed")
    refused(space.flags(), "no NetworkPolicy cordon-closed", "role.yaml")
    equal((space.list(), len(os.listdir(os.path.expanduser("~/.cache/cordon/kubernetes")))), ([], 1))
