"""The framing that the `oarlock` program speaks to its Python shims."""

import json
import socket
import struct
from typing import Any

_LENGTHS = struct.Struct("<II")


def pack(message: object) -> bytes:
    text = json.dumps(message).encode()
    return _LENGTHS.pack(len(text), 0) + text


def receive(peer: socket.socket) -> Any:
    """None once the peer has gone."""
    lengths = peer.recv(_LENGTHS.size, socket.MSG_WAITALL)
    if not lengths:
        return None
    size, _ = _LENGTHS.unpack(lengths)
    return json.loads(peer.recv(size, socket.MSG_WAITALL))
