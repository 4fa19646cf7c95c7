"""Replicas of `cordon serve` on loopback, and nginx as their load balancer."""

import contextlib

import servers
from serving import Server

# Files' metadata travels in headers, whose names nginx would find invalid.
PROXY = """
    ignore_invalid_headers off;
    proxy_http_version 1.1; proxy_buffering off; proxy_request_buffering off;
    proxy_set_header Host $http_host;
    proxy_set_header Upgrade $http_upgrade;
    proxy_set_header Connection $http_connection;
"""


def options(ports, index):
    listed = [word for port in ports for word in ("--replicas", f"127.0.0.1:{port}")]
    return ["--listen", f"127.0.0.1:{ports[index]}", "--replica-index", index, *listed, "--state", f"state{index}"]


class Replicas(contextlib.ExitStack):
    """As a context, it gives the servers."""

    def __init__(self, *flags, count=2, **settings):
        super().__init__()
        self.ports = [servers.free_port() for _ in range(count)]
        self.flags, self.settings = flags, settings

    def start(self, index):
        return self.enter_context(Server(*options(self.ports, index), *self.flags, **self.settings))

    def __enter__(self):
        return [self.start(index) for index in range(len(self.ports))]


def balance(first, second, contrary=True):
    """The URL of a balancer for two replicas, each given as HOST:PORT.

    A contrary one has the second make each sandbox, and then sends every call to the replica that lacks what it names.
    Any other picks one by chance for each request."""
    if contrary:
        rules = f"""
            if ($uri ~ "^(/v.)?/(sandboxes$|templates|snapshots|volume|secrets|cordon/uploads|mcp)") {{
                set $to {second};
            }}
            if ($http_mcp_session_id ~ "^b") {{ set $to {first}; }}"""
    else:
        rules = f'if ($request_id ~ "^[0-7]") {{ set $to {second}; }}'
    port = servers.nginx(f"{PROXY} location / {{ set $to {first}; {rules} proxy_pass http://$to; }}").http
    return f"http://127.0.0.1:{port}"


def in_front_of(replicas, contrary=True):
    return balance(*(f"127.0.0.1:{replica.port}" for replica in replicas), contrary)
