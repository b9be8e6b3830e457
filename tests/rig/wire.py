"""An HTTP client that costs almost nothing, so that a benchmark measures the server."""

import asyncio
import socket
from contextlib import suppress

import psutil
from harness import JOIN

GZIP = "Accept-Encoding: gzip\r\n"
SCRATCH = memoryview(bytearray(2**20))  # long bodies are read, and thrown away


class Wire:
    """One connection to a port on loopback. It counts every byte, headers too."""

    def __init__(self):
        self._socket, self._loop = socket.socket(), asyncio.get_running_loop()
        self._socket.setblocking(False)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.up = self.down = 0

    async def connect(self, port):
        await self._loop.sock_connect(self._socket, ("127.0.0.1", port))
        return self

    async def ask(self, route, body=b"", header=""):
        """The status, the headers, and the body if it is short."""
        head = f"{route} HTTP/1.1\r\nHost: 127.0.0.1\r\nAuthorization: Bearer {JOIN}\r\n{header}"
        for part in (f"{head}Content-Length: {len(body)}\r\n\r\n".encode(), body):
            await self._loop.sock_sendall(self._socket, part)
            self.up += len(part)
        received = b""
        while b"\r\n\r\n" not in received:
            received += await self._receive()
        head, _, start = received.partition(b"\r\n\r\n")
        status, *lines = head.decode().split("\r\n")
        headers = dict(line.split(": ", 1) for line in lines)
        length, have = int(headers.get("content-length", 0)), len(start)
        while have < length:
            have += len(more := await self._receive())
            start += more if length < 2**16 else b""
        return int(status.split()[1]), headers, start

    def close(self):
        self._socket.close()

    async def _receive(self):
        await asyncio.sleep(0)
        while True:
            with suppress(BlockingIOError):
                if not (count := self._socket.recv_into(SCRATCH)):
                    raise ConnectionError("the server hung up")
                self.down += count
                return SCRATCH[:count]
            readable = asyncio.Event()
            self._loop.add_reader(self._socket, readable.set)
            try:
                await readable.wait()
            finally:
                self._loop.remove_reader(self._socket)


def cpu_seconds(processes):
    """By name, with that of their finished children."""
    return {name: sum(psutil.Process(p.pid).cpu_times()[:4]) for name, p in processes.items()}
