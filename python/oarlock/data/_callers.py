"""Who is beginning a pass. Frameworks tell the data nothing of that, so this reads the stack."""

import enum
import re
from types import FrameType

from oarlock import _core


class Purpose(enum.Enum):
    LOOP = enum.auto()
    # It may stop after a few batches, and expects none to be used up.
    GLANCE = enum.auto()
    # It may be resuming an epoch. Each later pass is a new one, however few batches the last took.
    START_OF_FIT = enum.auto()


_LIGHTNING = r"(lightning\.pytorch|pytorch_lightning)\.loops\."
_PURPOSES = {
    re.compile(
        r"keras\..*:((_maybe)?_symbolic_build|get_tf_dataset|evaluate|predict)"
    ): Purpose.GLANCE,
    re.compile(_LIGHTNING + "evaluation_loop:run"): Purpose.GLANCE,
    re.compile(_LIGHTNING + "fit_loop:setup_data"): Purpose.START_OF_FIT,
}
_REFUSED = {
    "accelerate.data_loader:__iter__": (
        "Accelerate would divide these rows again, and read ahead of the loop; leave this loader "
        "out of prepare(), and move its batches to accelerator.device yourself"
    ),
    "torch.utils.data._utils.worker:_worker_loop": (
        "each of a DataLoader's workers would read all of this shard, and no checkpoint would know "
        "how far; read it in the loop itself, or use oarlock.torch.ShardSampler"
    ),
}


def purpose_of(frame: FrameType | None) -> Purpose:
    """Raises if a pass that is begun there would lose or repeat rows."""
    while frame is not None:
        caller = f"{frame.f_globals.get('__name__')}:{frame.f_code.co_name}"
        if caller in _REFUSED:
            raise ValueError(_REFUSED[caller])
        for pattern, purpose in _PURPOSES.items():
            if pattern.fullmatch(caller):
                return purpose
        frame = frame.f_back
    return Purpose.LOOP


def begin_training_pass(cursor: _core.Cursor, purpose: Purpose) -> None:
    if purpose is Purpose.START_OF_FIT:
        cursor.begin_fit()
    else:
        cursor.end_epoch_if_used_up()
