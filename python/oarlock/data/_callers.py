"""Who is beginning a pass. Frameworks tell the data nothing of that, so this reads the stack."""

import re
from types import FrameType

# Each of these functions may stop after a few batches, and expects none to be used up.
_GLANCING = re.compile(
    r"keras\..*:(_symbolic_build|_maybe_symbolic_build|get_tf_dataset|evaluate|predict)"
    r"|(lightning\.pytorch|pytorch_lightning)\.loops\.evaluation_loop:run"
)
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


def is_a_glance(frame: FrameType | None) -> bool:
    """Whether a pass begun there is no part of training. Raises if it would lose or repeat rows."""
    while frame is not None:
        caller = f"{frame.f_globals.get('__name__')}:{frame.f_code.co_name}"
        if caller in _REFUSED:
            raise ValueError(_REFUSED[caller])
        if _GLANCING.fullmatch(caller):
            return True
        frame = frame.f_back
    return False
