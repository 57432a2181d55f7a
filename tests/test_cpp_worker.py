"""C++ programs, built with `find_package(oarlock)` against the installed package."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

from oarlock import read_checkpoint
from support.inside_the_loop import checkpoint_paths, job_folder, reports_of, values_of
from support.launcher import BINARY
from support.states import fingerprint, write


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("build")
    package = subprocess.check_output([BINARY, "--cmake-dir"], text=True).strip()
    source = Path(__file__).with_name("cpp_worker")
    subprocess.run(["cmake", "-S", source, "-B", folder, f"-Doarlock_DIR={package}"], check=True)
    subprocess.run(["cmake", "--build", folder], check=True)
    return folder


def test_example_is_killed_once_and_ends_with_the_same_weights(oarlock, built):
    oarlock.run("-n", "whole", "--no-python", built / "rings")
    result = oarlock.run("-n", "job", "--no-python", built / "rings", 12)
    assert result.lines("worker-0")[0] == "going on after epoch 11"
    assert float(re.search(r"held-out accuracy: (.*)%", result.stdout)[1]) > 95
    assert values_of(oarlock, "loss") == values_of(oarlock, "loss", job="whole")
    whole, broken = (read_checkpoint(job_folder(oarlock, job)) for job in ("whole", "job"))
    assert fingerprint(broken) == fingerprint(whole)
    assert (broken["epoch"], broken["hidden"].dtype, broken["hidden"].shape) == (30, "f4", (48,))


def test_ranks_reports_shards_and_folders(oarlock, built):
    result = oarlock.run("-n", "job", "-w", 2, "--no-python", built / "calls")
    assert result.lines("worker-1") == [
        "worker 1 1 2 0",
        "transposed 1 3 1 4 2 5",
        "transposed was saved with another element type",
        "the checkpoint holds nothing named absent",
        "two buffers are named twice",
        "written",
        "0.5 0.5",
        "cannot make all_reduce (bit_or) of 800000 bytes of float64: "
        "that type has no such reduction",
        "oarlock collective: lost rank 0, which left the group before "
        "all_reduce (sum) of 8 bytes of float64 was over",
    ]
    (report,) = reports_of(oarlock)
    assert report["values"] == {"text": "a", "list": [1, 2.5, True], "dict": {"none": None}}
    shard = read_checkpoint(checkpoint_paths(oarlock)[0], rank=0)
    assert shard["transposed"].tolist() == [[0, 3], [1, 4], [2, 5]]
    assert shard["device"].tolist() == [7]


def test_outside_a_job_it_reads_pythons_checkpoint_and_other_calls_throw(oarlock, built, tmp_path):
    path = write(tmp_path / "saved", model={"bias": np.array([4, 5], "i4")})
    bias, error = oarlock.spawn(built / "calls", path).wait().stdout.splitlines()
    assert bias == "model.bias 4 5"
    assert "`oarlock run`" in error
