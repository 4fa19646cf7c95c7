"""Usage: egress-client.py HOST PORT. Prints gigabytes a second in bulk, and the median milliseconds of a request on a
new connection. It goes through $https_proxy where that is set."""

import base64
import os
import socket
import statistics
import sys
import time
from urllib.parse import urlsplit

HOST, PORT = sys.argv[1], int(sys.argv[2])
PROXY = urlsplit(os.environ.get("https_proxy", ""))
TOKEN = base64.b64encode(f"{PROXY.username}:{PROXY.password}".encode()).decode()
ROOM = bytearray(1 << 20)


def fetch(path):
    start, size = time.perf_counter(), 0
    with socket.socket() as link:
        link.connect(("127.0.0.1", PROXY.port) if PROXY.port else (HOST, PORT))
        if PROXY.port:
            target = f"{HOST}:{PORT}"
            link.send(
                f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\nProxy-Authorization: Basic {TOKEN}\r\n\r\n".encode()
            )
            assert b" 200 " in link.recv(4096)
        link.send(f"GET {path} HTTP/1.0\r\nHost: {HOST}\r\n\r\n".encode())
        while got := link.recv_into(ROOM):
            size += got
    assert size
    return size, time.perf_counter() - start


size, seconds = fetch("/large")
assert size > 1 << 20
print(size / seconds / 1e9, statistics.median(fetch("/")[1] for _ in range(300)) * 1000)
