#!/usr/bin/python3
"""A server behind a stream that takes no connections. The host's patience makes this slow."""
import os
import select
import socket
import sys

sys.path.insert(0, os.path.dirname(os.path.realpath(__file__)) + "/../lib")
from servers import free_port
from tap import USER, cordon, equal, main, need, test

SERVER = """import os, socket, time
server = socket.create_server(("127.0.0.1", 8000), backlog=1)
if not os.fork():
    time.sleep(200)"""


@test(users=[USER])
def a_full_backlog_costs_a_connection_and_not_the_sandbox():
    need("runsc")
    port = free_port()
    equal(cordon("start", "--name", "box", "--backend", "gvisor").returncode, 0)
    try:
        equal(cordon("exec", "box", "--", "python3", "-c", SERVER).returncode, 0)
        equal(cordon("publish", "box", f"{port}:8000").returncode, 0)
        links = [socket.create_connection(("127.0.0.1", port)) for _ in range(8)]
        assert select.select(links, [], [], 90)[0]
        equal(cordon("exec", "box", "--", "echo", "alive").stdout, "alive\n")
    finally:
        cordon("stop", "box")


main()
