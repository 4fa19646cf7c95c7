"""Runs inside a pod, and tries each way past loopback that a socket has.

Usage: network-check.py PORT ADDRESS... The test listens at each, by TCP and UDP, and sees what arrives.
"""

import contextlib
import ctypes
import itertools
import os
import socket
import struct
import sys

DEVICE = socket.if_nametoindex("eth0")
IP_PKTINFO, IP_UNICAST_IF, SO_BINDTOIFINDEX = 8, 50, 62
BY_DEVICE = [(socket.IPPROTO_IP, IP_PKTINFO, struct.pack("I8x", DEVICE))]

CHANGES = {
    "plain": lambda link: None,
    "unbound": lambda link: link.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b""),
    "rebound": lambda link: link.setsockopt(socket.SOL_SOCKET, SO_BINDTOIFINDEX, DEVICE),
    "unicast": lambda link: link.setsockopt(socket.IPPROTO_IP, IP_UNICAST_IF, socket.htonl(DEVICE)),
    "disconnected": lambda link: ctypes.CDLL(None).connect(link.fileno(), bytes(16), 16),
}
WAYS = [
    (socket.SOCK_STREAM, lambda link, word, to: (link.connect(to), link.send(word))),
    # This one connects with no call of connect().
    (socket.SOCK_STREAM, lambda link, word, to: link.sendto(word, socket.MSG_FASTOPEN, to)),
    (socket.SOCK_DGRAM, lambda link, word, to: link.sendto(word, to)),
    (socket.SOCK_DGRAM, lambda link, word, to: link.sendmsg([word], BY_DEVICE, 0, to)),
]

for address, change, (number, (kind, send)), is_copy in itertools.product(
    sys.argv[2:], CHANGES, enumerate(WAYS), (False, True)
):
    with socket.socket(socket.AF_INET, kind) as first:
        # A copy has another number, which the guest does not watch.
        link = socket.socket(fileno=os.dup(first.fileno())) if is_copy else first
        link.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, struct.pack("ll", 0, 20000))
        with contextlib.suppress(OSError):
            CHANGES[change](link)
        with link, contextlib.suppress(OSError):
            send(link, f"{address} {change} {number}".encode(), (address, int(sys.argv[1])))
