"""Frameworks that write their checkpoints late, in shards, or up to a limit."""

from pathlib import Path

from support.inside_the_loop import checkpoints_of

PROGRAMS = Path(__file__).with_name("checkpoint_programs")


def test_lightnings_background_writer_is_waited_for(oarlock):
    result = oarlock.run("-n", "job", PROGRAMS / "lightning_writers.py", "async", 4)
    assert "restarting from checkpoint 2" in result.stderr
    assert result.lines("worker-0") == ["from 0", "from 6", "weights [12.0, 12.0]"]
    assert len(checkpoints_of(oarlock, "--verify")) == 4


def test_lightnings_shards_are_resumed_on_hosts_with_no_disk_in_common(hosts):
    hosts.nodes = 2
    script = hosts.front.write("train.py", (PROGRAMS / "lightning_writers.py").read_text())
    result = hosts.run("-n", "job", script, "sharded", 4)
    assert "restarting from checkpoint 2" in result.stderr
    for task in "worker-0", "worker-1":
        assert result.lines(task) == ["from 0", "from 6", "weights [12.0, 12.0]"]


def test_transformers_own_limit_is_followed(oarlock):
    script = oarlock.write(
        "train.py",
        """
        import torch
        from transformers import Trainer, TrainingArguments
        from oarlock.transformers import OarlockCallback

        class Model(torch.nn.Linear):
            def forward(self, points):
                return {"loss": super().forward(points).mean()}

        arguments = TrainingArguments(max_steps=5, save_steps=1, save_total_limit=2, use_cpu=True)
        rows = [{"points": torch.ones(1)}] * 8
        Trainer(Model(1, 1), arguments, train_dataset=rows, callbacks=[OarlockCallback()]).train()
        """,
    )
    oarlock.run("-n", "job", script)
    assert [checkpoint["number"] for checkpoint in checkpoints_of(oarlock)] == [4, 5]
