"""Datasets in real jobs: how they arrive, and how they resume."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import oarlock as sgd
from support.owner import small
from support.records import cause_of

# Saves in the given form after STOP batches and leaves, or else reads two epochs to their end.
READ = """
    import json, sys
    import oarlock

    form, stop = sys.argv[1], int(sys.argv[2])
    shard = oarlock.get_dataset_shard("train", shuffle_seed=3)
    getattr(oarlock, "load_" + form)(*[0] * form.endswith("shard"))
    seen = []

    def read():
        for epoch in shard.iter_datasets():
            if epoch.epoch == 2:
                return
            for batch in epoch.iter_batches(batch_size=2):
                seen.append([epoch.epoch, batch["id"].tolist()])
                if len(seen) == stop:
                    return save()

    def save():
        if form == "checkpoint_dir":
            with oarlock.checkpoint_dir() as folder:
                (folder / "state").touch()
        else:
            getattr(oarlock, "save_" + form)(step=len(seen))

    read()
    print(json.dumps({"seen": seen}))
"""


def read(oarlock, ranks, form="checkpoint", stop=0, name="job", rows=20, options=(), code=0):
    """The epochs and rows in the order in which the ranks took them, and what was said."""
    oarlock.write("rows.csv", "id\n" + "".join(f"{row}\n" for row in range(rows)))
    options = ["-n", name, "--resume", "-w", ranks, "--dataset", "train=rows.csv", *options]
    result = oarlock.run(*options, oarlock.write("read.py", READ), form, stop, code=code)
    if code:
        return [], result.stderr
    printed = result.json_by_task()
    steps = zip(*(printed[f"worker-{rank}"]["seen"] for rank in range(ranks)), strict=True)
    return [(epoch, row) for step in steps for epoch, batch in step for row in batch], result.stderr


@pytest.mark.parametrize("form", ["checkpoint", "checkpoint_shard", "checkpoint_dir"])
def test_three_ranks_save_in_the_second_epoch_and_two_read_the_rest(oarlock, form):
    before, _ = read(oarlock, 3, form, stop=5)
    after, _ = read(oarlock, 2, form)
    assert len(before) == 26
    assert before + after == read(oarlock, 1, name="unbroken")[0]


def test_changed_data_is_refused_in_its_own_job_and_begun_anew_in_another(oarlock):
    read(oarlock, 1, stop=3)
    _, said = read(oarlock, 1, rows=21, code=1)
    assert "dataset 'train' or its order has changed" in said
    assert "--from-checkpoint" in said
    after, said = read(oarlock, 1, rows=21, name="new", options=["--from-checkpoint", "job"])
    assert "so it is read from the beginning" in said
    assert len(after) == 42


def test_a_save_after_the_last_batch_leaves_the_next_epoch_whole(owner):
    def train():
        state = sgd.load_checkpoint()
        epoch = next(sgd.get_dataset_shard().iter_datasets())
        rows = [
            row for batch in epoch.iter_batches(batch_size=2) for row in batch["value"].tolist()
        ]
        sgd.save_checkpoint(done=True)
        return state is not None, epoch.epoch, rows

    trainer, rows = owner.trainer(), sgd.data.range(5)
    assert trainer.run(train, dataset=rows) == [(False, 0, [0, 1, 3]), (False, 0, [2, 4])]
    resumed = trainer.run(train, dataset=rows, checkpoint=trainer.latest_checkpoint_path)
    assert resumed == [(True, 1, [0, 1, 3]), (True, 1, [2, 4])]


def test_a_driver_gives_its_lone_reader_everything_and_its_workers_shares(owner):
    def process(_args):
        split = sgd.role() != "evaluator"
        return next(iter(sgd.get_dataset_shard("rows", split=split).iter_batches()))["value"].size

    driver = owner.driver({"worker": small(2), "evaluator": small()})
    results = driver.start(process, dataset={"rows": sgd.data.range(6)})
    assert results == {"worker-0": 3, "worker-1": 3, "evaluator-0": 6}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("rank == 0 and oarlock.data.range(4).get_shard('rows')", "never asked for its share"),
        ("oarlock.data.range(4 + rank).get_shard('rows')", "found other rows"),
        (
            "e = oarlock.data.range(4).repeat().get_shard('rows').iter_datasets(); "
            "list([next(e) for _ in range(1 + rank)][-1].iter_batches())",
            "load the checkpoint on every rank",
        ),
    ],
)
def test_ranks_whose_shares_would_not_add_up_fail_the_job(oarlock, line, message):
    script = oarlock.write("train.py", f"import oarlock\nrank = oarlock.world_rank()\n{line}")
    assert message in oarlock.run("-n", "job", "-w", 2, script, code=1).stderr
    assert cause_of(oarlock.describe("job"))["kind"] == "mismatch"


def test_a_dataset_far_larger_than_the_memory_limit_is_decoded_once_and_read(oarlock):
    block = pa.table({"x": pa.FixedSizeListArray.from_arrays(np.ones(2**21, np.float32), 256)})
    with pq.ParquetWriter(oarlock.cwd / "rows.parquet", block.schema) as writer:
        for _ in range(40):
            writer.write_table(block)
    script = """
        import oarlock.data, pyarrow.parquet
        batches = oarlock.get_dataset_shard(shuffle_seed=0).iter_batches()
        print(sum(int(batch["x"].sum()) for batch in batches))
    """
    options = ["-n", "job", "-w", 2, "-M", "100M", "--dataset", "rows=rows.parquet"]
    result = oarlock.run(*options, oarlock.write("train.py", script))
    assert result.lines("worker-0") == result.lines("worker-1") == [str(20 * 2**21)]
    (table,) = oarlock.home.glob("datasets/*.table")
    assert table.stat().st_size > 320 << 20
    table.unlink()


def test_a_manifest_from_before_positions_still_loads(oarlock):
    read(oarlock, 1, stop=3)
    (path,) = oarlock.home.glob("jobs/job/checkpoints/*/manifest.json")
    manifest = json.loads(path.read_text())
    del manifest["checkpoint"]["datasets"], manifest["manifest_xxh3"]
    body = json.dumps(manifest, indent=1).removesuffix("\n}")
    path.write_text(f'{body},\n "manifest_xxh3": "{sgd._core.checksum(body)}"\n}}\n')
    assert len(read(oarlock, 1)[0]) == 40


@pytest.mark.parametrize(
    ("options", "code", "message"),
    [
        (["--dataset", "rows.csv"], 2, "is not NAME=PATH"),
        ([], 1, "the job has no dataset"),
        (["--dataset", "test=train.py"], 1, "which are 'test', not 'train'"),
        (["--dataset", "train=absent.csv"], 1, "there is no file at"),
        (["--dataset", "train=train.py"], 1, "cannot tell the format"),
    ],
)
def test_a_bad_dataset_option_is_explained(oarlock, options, code, message):
    script = oarlock.write("train.py", "import oarlock\noarlock.get_dataset_shard('train')")
    assert message in oarlock.run(*options, script, code=code).stderr
