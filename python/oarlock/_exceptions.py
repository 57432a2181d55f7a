"""Carries an exception from a task to the job's owner, whether or not it pickles."""

import contextlib
import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from oarlock._pickling import dump_reply, load_reply


@dataclass(frozen=True)
class CarriedException:
    """Each piece is pickled apart, and is empty if that failed, so one bad piece loses no other."""

    whole: bytes
    # Its class, then that class's bases.
    classes: list[bytes]
    arguments: bytes
    attributes: dict[str, bytes]
    class_name: str
    message: str

    @classmethod
    def of(cls, error: Exception, definitions: Sequence[Any]) -> "CarriedException":
        def dump(value: object) -> bytes:
            file = io.BytesIO()
            try:
                dump_reply(value, "the exception", definitions, file)
            except Exception:
                return b""
            return file.getvalue()

        return cls(
            whole=dump(error),
            classes=[dump(base) for base in type(error).__mro__ if issubclass(base, Exception)],
            arguments=dump(error.args),
            attributes={name: dump(value) for name, value in vars(error).items()},
            class_name=type(error).__name__,
            message=_message_of(error),
        )

    def rebuild(self, definitions: Sequence[Any]) -> Exception:
        def load(data: bytes) -> Any:
            try:
                return load_reply(io.BytesIO(data), definitions)
            except Exception:
                return None

        # Unpickling passes `args` to a constructor, which may expect other things, or reword them.
        whole = load(self.whole)
        if isinstance(whole, Exception) and _message_of(whole) == self.message:
            return whole
        for depth, kind in enumerate(map(load, self.classes)):
            with contextlib.suppress(Exception):
                # A class that this process cannot import lends its name to the nearest base.
                named: Any = kind if depth == 0 else type(self.class_name, (kind,), {})
                error: Exception = named.__new__(named)
                error.args = load(self.arguments) or (self.message,)
                vars(error).update({name: load(data) for name, data in self.attributes.items()})
                return error
        return RuntimeError(f"{self.class_name}: {self.message}")


def _message_of(error: Exception) -> str:
    try:
        return str(error)
    except Exception:
        return ""
