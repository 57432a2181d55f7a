"""A task's connection to its agent, opened when there is first something to say."""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    import socket

    from .wire import Message

_PATIENCE_SECONDS = 30


class AgentLink:
    """Speaks for the process that made it, never for its forked children.

    Nothing here raises: a task whose agent cannot be reached behaves as plain Python.
    """

    def __init__(self) -> None:
        self._address = "\0" + os.environ["OARLOCK_AGENT"]
        self._attempt = int(os.environ["OARLOCK_ATTEMPT"])
        self._task = int(os.environ["OARLOCK_TASK_ID"])
        self._pid = os.getpid()
        self._socket: socket.socket | None = None

    def tell(self, message: Message, *, await_reply: bool = False) -> bool:
        """Returns whether the message was delivered."""
        if os.getpid() != self._pid:
            return False
        # The program may have shadowed or broken any module that this imports.
        try:
            from . import wire

            peer = self._connection()
            wire.send(peer, message)
            if await_reply:
                wire.receive(peer)
        except Exception:
            return False
        return True

    def _connection(self) -> socket.socket:
        import atexit
        import socket

        from . import wire

        if self._socket is None:
            peer = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
            atexit.register(peer.close)
            peer.settimeout(_PATIENCE_SECONDS)
            peer.connect(self._address)
            wire.send(peer, {"type": "hello", "attempt": self._attempt, "task": self._task})
            self._socket = peer
        return self._socket
