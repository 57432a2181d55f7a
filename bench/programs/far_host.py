"""Rank 1 times what travels to and from its host: python far_host.py FILES MIB"""

import json
import sys
import time

import oarlock
from oarlock import _core

files, mebibytes = map(int, sys.argv[1:])
is_far = oarlock.world_rank() == 1
figures = {}
if is_far:
    print("far task has started", flush=True)
    started = time.perf_counter()
    # The step of `get_dataset_shard` that comes before decoding.
    _core.fetch_dataset("rows")
    figures["dataset"] = time.perf_counter() - started

contents = b"x" * (mebibytes << 20) if is_far else b""
for _ in range(2):
    started = time.perf_counter()
    oarlock.save_checkpoint_shard(contents=contents)
    oarlock.wait_for_checkpoint()
    figures["save"] = time.perf_counter() - started

if is_far:
    with oarlock.checkpoint_dir(all_ranks=False) as folder:
        for index in range(files):
            (folder / str(index)).write_bytes(bytes(1500))
        started = time.perf_counter()
    oarlock.wait_for_checkpoint()
    figures["folder"] = time.perf_counter() - started
    print("figures", json.dumps({name: 1000 * cost for name, cost in figures.items()}), flush=True)
