"""A single-machine torchrun command line works with only the program's name changed."""

import json
import sys

import pytest

from support.programs import environments

BOTH_STREAMS = ["--no-python", "sh", "-c", "echo out $RANK; echo err $RANK >&2"]

PREFIXES = (
    "RANK",
    "WORLD_",
    "LOCAL_",
    "GROUP_",
    "ROLE_",
    "MASTER_",
    "TORCHELASTIC_",
    "TORCH_NCCL_",
)
# Under Oarlock rank 0 serves the store, and errors are reported without a file.
FREE_TO_DIFFER = {"TORCHELASTIC_USE_AGENT_STORE", "TORCHELASTIC_ERROR_FILE"}
# How torchrun tells its own agent which signals to handle.
TORCHRUNS_OWN = {"TORCHELASTIC_SIGNALS_TO_HANDLE"}


def log_files(folder):
    """The contents of each log below the job's own folder, by relative path."""
    (job,) = folder.iterdir()
    return {str(path.relative_to(job)): path.read_text() for path in job.rglob("*.log")}


def test_variables_match_torchruns(oarlock):
    script = oarlock.write(
        "save.py",
        """
        import json, os, sys
        with open(f"{sys.argv[1]}-{os.environ['RANK']}.json", "w") as file:
            json.dump(dict(os.environ), file)
        """,
    )
    options = [
        "--nnodes=1",
        "--node_rank=0",
        "--nproc_per_node=2",
        "--max_restarts=3",
        "--rdzv_id=run-7",
        "--master_addr=127.0.0.1",
        "--master_port=29611",
    ]
    torchrun = oarlock.spawn(sys.executable, "-m", "torch.distributed.run", *options, script, "old")
    assert torchrun.wait().returncode == 0
    oarlock.run(*options, script, "new")

    for rank in range(2):
        old, new = (
            json.loads((oarlock.cwd / f"{launcher}-{rank}.json").read_text())
            for launcher in ("old", "new")
        )
        expected = {name for name in old if name.startswith(PREFIXES)} - TORCHRUNS_OWN
        assert {"RANK", "ROLE_NAME", "MASTER_PORT"} <= expected <= new.keys()
        same = expected - FREE_TO_DIFFER
        assert {name: new[name] for name in same} == {name: old[name] for name in same}
        assert new["TORCHELASTIC_USE_AGENT_STORE"] == "False"


@pytest.mark.parametrize(
    "options",
    [
        "--standalone --nnodes=1",
        "--nnodes 1:1 --rdzv-backend c10d --rdzv-endpoint localhost:0 --rdzv-id 42",
        "--rdzv_backend=static --rdzv_conf=timeout=60 --node_rank=0",
        "--monitor-interval 0.1 --start-method spawn --shutdown-timeout 5 --logs-specs default",
    ],
)
def test_accepted_options(oarlock, options):
    assert len(environments(oarlock, *options.split(), "--nproc_per_node", 2)) == 2


def test_tee_writes_files_and_the_terminal(oarlock):
    result = oarlock.run("--nproc-per-node", 2, "--log-dir", "logs", "--tee", 3, *BOTH_STREAMS)
    assert log_files(oarlock.cwd / "logs") == {
        f"attempt_0/{rank}/std{stream}.log": f"{stream} {rank}\n"
        for rank in range(2)
        for stream in ("out", "err")
    }
    assert result.lines("worker-1") == ["out 1"]
    assert "[worker-1] err 1" in result.stderr


def test_redirects_keep_chosen_streams_off_the_terminal(oarlock):
    options = ["-n", "job", "--nproc-per-node", 2, "--log-dir", "logs", "-r", "0:1,1:2"]
    result = oarlock.run(*options, *BOTH_STREAMS)
    assert result.stdout == "[worker-1] out 1\n"
    assert "err 0" in result.stderr
    assert "err 1" not in result.stderr

    files = log_files(oarlock.cwd / "logs")
    assert files["attempt_0/0/stdout.log"] == "out 0\n"
    assert files["attempt_0/1/stderr.log"] == "err 1\n"
    assert "out 0" in oarlock.logs("job-worker-0")


def test_local_ranks_filter_hides_other_ranks_but_keeps_their_logs(oarlock):
    options = ["-n", "job", "--nproc-per-node", 3, "--local-ranks-filter", "0,2"]
    result = oarlock.run(*options, *BOTH_STREAMS)
    assert sorted(result.stdout.splitlines()) == ["[worker-0] out 0", "[worker-2] out 2"]
    assert "out 1" in oarlock.logs("job-worker-1")
