"""Ordinary work on loopback. It prints the same in a pod whose network is closed as anywhere else."""

import asyncio
import errno
import os
import socket
import threading


def udp():
    return socket.socket(socket.AF_INET, socket.SOCK_DGRAM)


def outcome(action, *arguments):
    try:
        return action(*arguments)
    except OSError as failure:
        return errno.errorcode[failure.errno]


def datagrams():
    with udp() as server, udp() as client, udp() as second:
        server.bind(("127.0.0.1", 0))
        address = server.getsockname()
        print(client.sendto(b"one", address), outcome(client.send, b"nowhere"), outcome(second.bind, address))
        data, peer = server.recvfrom(99)
        print(data, peer == ("127.0.0.1", client.getsockname()[1]), server.sendto(b"back", peer), client.recv(99))
        client.connect(address)
        print(client.send(b""), os.write(client.fileno(), b"two"), os.writev(client.fileno(), [b"th", b"ree"]))
        print(client.sendmsg([b"fo", b"ur"]), client.send(bytes(65507)), outcome(client.send, bytes(65508)))
        print([server.recv(65535)[:9] for _ in range(5)])
        server.close()
        print(client.send(b"lost"), outcome(client.recv, 99))
    with udp() as again:
        print(outcome(again.bind, address), os.get_inheritable(again.fileno()), os.get_blocking(again.fileno()))


def many_round_trips():
    """An answer must not go astray, however soon it comes."""
    with udp() as server, udp() as client:
        server.bind(("0.0.0.0", 0))
        client.settimeout(20)

        def echo():
            for _ in range(300):
                server.sendto(*server.recvfrom(99))

        threading.Thread(target=echo).start()
        for number in range(300):
            client.sendto(b"%d" % number, ("127.0.0.2", server.getsockname()[1]))
            assert client.recv(99) == b"%d" % number


async def streams():
    async def shout(reader, writer):
        writer.write((await reader.read()).upper())
        writer.close()

    async with await asyncio.start_server(shout, "localhost", 18080):
        reader, writer = await asyncio.open_connection("localhost", 18080)
        writer.write(b"hello")
        writer.write_eof()
        print(await reader.read())
    print(outcome(socket.socket().connect, ("127.0.0.1", 18080)))


datagrams()
many_round_trips()
asyncio.run(streams())
# With many files open, other descriptors have high numbers too.
crowd = [os.open("/dev/null", os.O_WRONLY) for _ in range(700)]
print({os.write(each, b"abc") for each in crowd})
datagrams()
asyncio.run(streams())
