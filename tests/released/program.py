"""Saves in the form that its first argument names, up to the step in its second.

The archive beside it holds what release 0.1.0 made of this program; see `record.sh`.
"""

import argparse
import collections
import sys

import numpy as np

import oarlock

form, last = sys.argv[1], int(sys.argv[2])
rank = oarlock.world_rank()


def state_at(step: int) -> dict[str, object]:
    tied = np.arange(6.0).reshape(2, 3).T + step
    return {
        "step": step,
        "model": collections.OrderedDict(first=tied, second=tied),
        "losses": [0.5] * 1000,
        "other": (None, 2**70, b"bytes", {rank if form == "shards" else 0}),
        "objects": [argparse.Namespace(rate="slow", again="slow"), range(step)],
    }


def load() -> int:
    if form in ("folder", "lone"):
        folder = oarlock.load_checkpoint_dir()
        return int((folder / "parts" / "0").read_text()) if folder else 0
    state = oarlock.load_checkpoint() if form == "state" else oarlock.load_checkpoint_shard()
    if state is None:
        return 0
    assert repr(state) == repr(state_at(state["step"]))
    assert state["model"]["first"] is state["model"]["second"]
    return state["step"]


start = load()
print("from", start)
for step in range(start + 1, last + 1):
    oarlock.report(loss=1 / step)
    if form == "state":
        oarlock.save_checkpoint(**state_at(step))
    elif form == "shards":
        oarlock.save_checkpoint_shard(**state_at(step))
    elif form == "folder" or rank == 0:
        with oarlock.checkpoint_dir(all_ranks=form == "folder") as folder:
            (folder / "parts" / "empty").mkdir(parents=True)
            (folder / "parts" / str(rank)).write_text(str(step))
            (folder / "contested").write_text(str(rank))
