"""Datasets on machines that have no disk in common."""

import json

OWNER = """
    import json, pathlib
    import oarlock
    from site_options import where

    def train():
        seen = {}
        for name in "train", "validation":
            epochs = oarlock.get_dataset_shard(name).iter_datasets()
            batches = [list(next(epochs).iter_batches(batch_size=4)) for _ in range(3)]
            seen[name] = [[int(x) for batch in epoch for x in batch["x"]] for epoch in batches]
        return seen

    # Beside the code, it would be copied with it.
    path = pathlib.Path.cwd().parent / "rows.csv"
    path.write_text("x,y\\n" + "".join(f"{x},{5 * x + 10}\\n" for x in range(800)))
    dataset = {
        "train": oarlock.data.read_csv(path).repeat().random_shuffle_each_window(),
        "validation": oarlock.data.from_items({"x": x, "y": 5 * x + 10} for x in range(800, 1000)),
    }
    with oarlock.Trainer("tensorflow", 3, **where) as trainer:
        print(json.dumps(trainer.run(train, dataset=dataset)))
"""

RESUME = """
    import json, os, signal
    import oarlock

    shard = oarlock.get_dataset_shard("train")
    if not oarlock.load_checkpoint():
        batches = iter(shard.iter_batches(batch_size=1))
        next(batches)
        oarlock.save_checkpoint(step=1)
        oarlock.wait_for_checkpoint()
        if oarlock.world_rank() == 0:
            os.kill(os.getpid(), signal.SIGKILL)
        signal.pause()
    print(json.dumps({"rows": [int(batch["x"][0]) for batch in shard.iter_batches(batch_size=1)]}))
"""


def test_files_and_rows_in_memory_reach_every_ray_node(ray):
    ranks = json.loads(ray.finish(ray.start_script(OWNER)).stdout)
    for epoch in range(3):
        seen = [x for rank in ranks for epochs in rank.values() for x in epochs[epoch]]
        assert sorted(seen) == [*range(1000)]


def test_hosts_fetch_the_files_of_a_pattern_in_order_and_resume_in_them(hosts):
    hosts.front.write("../rows/b/1.csv", "x\n7\n8\n")
    hosts.front.write("../rows/a/2.csv", "x\n0\n1\n2\n3\n4\n5\n6\n")
    result = hosts.run("--dataset", "train=../rows/*/*.csv", hosts.front.write("train.py", RESUME))
    rows = [result.json_by_task()[f"worker-{rank}"]["rows"] for rank in range(3)]
    assert rows == [[3, 6], [4, 7], [5, 8]]
