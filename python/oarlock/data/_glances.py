"""Frameworks begin passes that are no part of training, and tell the data nothing of it."""

import re
from types import FrameType

# Each of these functions may stop after a few batches, and expects none to be used up.
_GLANCING = re.compile(
    r"keras\..*:(_symbolic_build|_maybe_symbolic_build|get_tf_dataset|evaluate|predict)"
    r"|(lightning\.pytorch|pytorch_lightning)\.loops\.evaluation_loop:run"
)


def is_glancing(frame: FrameType | None) -> bool:
    """Whether that frame's callers include one of those."""
    while frame is not None:
        if _GLANCING.fullmatch(f"{frame.f_globals.get('__name__')}:{frame.f_code.co_name}"):
            return True
        frame = frame.f_back
    return False
