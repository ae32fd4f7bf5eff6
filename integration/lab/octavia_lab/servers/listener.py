"""A listening socket whose clients may each speak the PROXY protocol, TLS, both or neither."""

import asyncio
import socket
import ssl
from collections.abc import Callable, Coroutine
from contextlib import suppress
from ipaddress import ip_address
from typing import Any

ANY = "::" if socket.has_dualstack_ipv6() else "0.0.0.0"
PROXY_V2 = b"\r\n\r\n\x00\r\nQUIT\n"
TLS_HANDSHAKE = b"\x16"
Handler = Callable[[socket.socket], Coroutine[Any, Any, None]]
SERVING: set[asyncio.Task[None]] = set()  # the loop holds tasks only weakly


class Listener:
    def __init__(self, address: str, port: int, handler: Handler) -> None:
        dual = address == "::"
        family = socket.AF_INET6 if dual else socket.AF_INET
        self.socket = socket.create_server(
            (address, port), family=family, backlog=1024, dualstack_ipv6=dual
        )
        self.socket.setblocking(False)
        asyncio.get_running_loop().add_reader(self.socket, self._accept, handler)

    def _accept(self, handler: Handler) -> None:
        with suppress(OSError):
            connection, _ = self.socket.accept()
            connection.setblocking(False)
            task = asyncio.create_task(handler(connection))
            SERVING.add(task)
            task.add_done_callback(SERVING.discard)

    def close(self) -> None:
        asyncio.get_running_loop().remove_reader(self.socket)
        self.socket.close()


async def peek(connection: socket.socket) -> bytes:
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(connection, readable.set)
    try:
        await readable.wait()
    finally:
        loop.remove_reader(connection)
    if first := connection.recv(512, socket.MSG_PEEK):
        return first
    raise EOFError


async def take_proxy_header(connection: socket.socket) -> str | None:
    """The client's address, if a PROXY header comes first. HAProxy sends it in one piece."""
    first = await peek(connection)
    if first.startswith(b"PROXY "):
        fields = connection.recv(first.index(b"\n") + 1).decode().split()
        return fields[2] if len(fields) > 2 else None
    if first.startswith(PROXY_V2):
        header = connection.recv(16 + int.from_bytes(first[14:16], "big"))
        size = {0x11: 4, 0x21: 16}.get(header[13])  # TCP over IPv4 and IPv6
        return str(ip_address(header[16 : 16 + size])) if size else None
    return None


async def open_streams(
    connection: socket.socket, tls: ssl.SSLContext
) -> tuple[asyncio.StreamReader, asyncio.StreamWriter, dict[str, Any]]:
    """The streams that carry HTTP, and what was wrapped around it."""
    client = await take_proxy_header(connection)
    encrypted = (await peek(connection)).startswith(TLS_HANDSHAKE)
    loop, reader = asyncio.get_running_loop(), asyncio.StreamReader()
    transport, protocol = await loop.connect_accepted_socket(
        lambda: asyncio.StreamReaderProtocol(reader), connection, ssl=tls if encrypted else None
    )
    writer = asyncio.StreamWriter(transport, protocol, reader, loop)
    return reader, writer, {"tls": encrypted, "proxy_client": client}
