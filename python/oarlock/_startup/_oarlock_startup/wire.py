"""Frames on Oarlock's Unix sockets: two lengths, then JSON, with descriptors riding along."""

from __future__ import annotations

import json
import socket
import struct
from typing import Any

Message = dict[str, Any]

_HEADER = struct.Struct("<II")
_MOST_DESCRIPTORS = 253  # the kernel's limit for one message


def pack(message: object) -> bytes:
    body = json.dumps(message, ensure_ascii=False).encode("utf-8", "replace")
    return _HEADER.pack(len(body), 0) + body


def send(peer: socket.socket, message: object) -> None:
    peer.sendall(pack(message), socket.MSG_NOSIGNAL)


def receive(peer: socket.socket) -> tuple[Any, list[int]]:
    """Returns the next message and its descriptors. Raises EOFError once the peer has gone."""
    start, descriptors, _, _ = socket.recv_fds(peer, _HEADER.size, _MOST_DESCRIPTORS)
    length, _ = _HEADER.unpack(start + _read_exactly(peer, _HEADER.size - len(start)))
    return json.loads(_read_exactly(peer, length)), descriptors


def _read_exactly(peer: socket.socket, count: int) -> bytes:
    data = b""
    while len(data) < count:
        part = peer.recv(count - len(data))
        if not part:
            raise EOFError("the peer closed the connection")
        data += part
    return data
