"""Each kind of credential, against the real API server. tests/kubernetes/kubeconfig.t has the rest."""

import base64
import contextlib
import select
import socket
import ssl
import threading
from pathlib import Path

import cluster as clusters
import cluster_machine as machine
import egress_suite
import servers
from scene import cluster, flags, usual
from suites import once
from tap import ROOT, equal, host, output, refused, test, write

ACCOUNT = f"system:serviceaccount:{usual.name}:cordon"
PERSON = servers.certify(ACCOUNT, signer=servers.AUTHORITY)


def read_head(link):
    head = b""
    while not head.endswith(b"\r\n\r\n") and (byte := link.recv(1)):
        head += byte
    return head


class Proxy:
    """Takes CONNECT to the API server, and to nowhere else."""

    def __init__(self):
        self.links = []
        self.url = f"http://127.0.0.1:{egress_suite.serve(self.handle)}"

    def handle(self, client):
        head = read_head(client)
        assert head.startswith(f"CONNECT {machine.API_ADDRESS}:{machine.API_PORT} ".encode()), head
        with socket.create_connection((machine.API_ADDRESS, machine.API_PORT)) as server:
            self.links += [client, server]
            client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            threading.Thread(target=self.copy, args=(server, client), daemon=True).start()
            self.copy(client, server)

    @staticmethod
    def copy(source, target):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    def cut(self):
        for link in self.links:
            with contextlib.suppress(OSError):
                link.shutdown(socket.SHUT_RDWR)


def inline(path):
    return base64.b64encode(Path(path).read_bytes()).decode()


def using(user, image=clusters.IMAGE, **site):
    return flags(image=image, kubeconfig=usual.save(clusters.kubeconfig(user, usual.name, **site)))


def is_accepted(user, **site):
    """Past the rights to list policies and to create, a pod is found to be invalid. That spares starting one."""
    refused(using(user, " a", **site), "must not have leading or trailing whitespace")


def plugin(status):
    answer = {"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": status}
    script = write("plugin", f"#!/bin/sh\ncat {write('answer', answer)}\n", 0o755)
    return {"exec": {"apiVersion": answer["apiVersion"], "command": script, "interactiveMode": "Never"}}


@once
def inline_certificates_work_through_a_proxy_under_another_server_name():
    proxy = Proxy()
    user = {"client-certificate-data": inline(PERSON.certificate), "client-key-data": inline(PERSON.key)}
    site = {"certificate-authority": None, "certificate-authority-data": inline(servers.CA_FILE)}
    site.update({"proxy-url": proxy.url, "tls-server-name": "api.example.test"})
    equal(output("echo ran", *using(user, **site)), "ran\n")
    assert proxy.links
    refused(using(user, **{**site, "tls-server-name": "other.example.test"}), "other.example.test")


@once
def version_4_of_exec_works_behind_a_gateway_with_a_path():
    """The gateway has no TLS of its own, adds the token, and hides version 5, which clusters before 1.30 lack."""
    heads = []
    secure = ssl.create_default_context(cafile=servers.CA_FILE)

    def handle(client):
        heads.append(read_head(client))
        head = heads[-1].replace(b" /clusters/one/", b" /", 1).replace(b"v5.channel.k8s.io, ", b"")
        more = f"Authorization: Bearer {usual.token}\r\n" + ("" if b"Upgrade" in head else "Connection: close\r\n")
        plain = socket.create_connection((machine.API_ADDRESS, machine.API_PORT))
        with secure.wrap_socket(plain, server_hostname=machine.API_ADDRESS) as server:
            server.sendall(head[:-2] + more.encode() + b"\r\n")
            other = {client: server, server: client}
            while data := (source := select.select(other, [], [])[0][0]).recv(65536):
                other[source].sendall(data)

    server = f"http://127.0.0.1:{egress_suite.serve(handle)}/clusters/one/"
    equal(output("wc -c", *using({"token": "secret"}, server=server), input="x" * 300000), "300000\n")
    assert all(b" /clusters/one/api" in head and b"secret" not in head for head in heads), heads


@once
def each_kind_of_credential_is_accepted():
    is_accepted({"client-certificate": PERSON.certificate, "client-key": PERSON.key})
    is_accepted({"tokenFile": write("token", usual.token + "\r\n")})
    is_accepted(plugin({"token": usual.token}))
    pair = {
        "clientCertificateData": Path(PERSON.certificate).read_text(),
        "clientKeyData": Path(PERSON.key).read_text(),
    }
    is_accepted(plugin(pair))
    is_accepted({"token": cluster.token, "as": ACCOUNT})
    is_accepted({"token": usual.token}, **{"certificate-authority": None, "insecure-skip-tls-verify": True})
    refused(using({"token": cluster.token, "as": "stranger"}), 'User "stranger" cannot list')
    refused(using({"token": "wrong"}), "401", "wrong, or have expired")
    refused(using({"token": usual.token}, **{"certificate-authority": None}), "certificate")


@test(users=[ROOT])
def cordon_in_a_pod_uses_its_account():
    """The account's files are where a kubelet would put them, in a mount namespace of the test's own."""
    write("account/token", usual.token)
    write("account/namespace", usual.name)
    write("account/ca.crt", Path(servers.CA_FILE).read_text())
    place = "/var/run/secrets/kubernetes.io"
    script = f'mount -t tmpfs none /var/run && mkdir -p {place} && cp -r account {place}/serviceaccount && exec "$@"'
    variables = f"KUBERNETES_SERVICE_HOST={machine.API_ADDRESS}", f"KUBERNETES_SERVICE_PORT={machine.API_PORT}"
    run = "cordon", "run", *flags(kubeconfig=None), "--", "echo", "ran"
    equal(host("unshare", "--mount", "sh", "-c", script, "-", "env", *variables, *run), "ran\n")
