"""Which checkpoint an attempt starts from, whether it is trusted, and when a script restarts."""

import shutil

import pytest

from oarlock import CheckpointError, read_checkpoint
from support.inside_the_loop import (
    COUNT,
    checkpoint_paths,
    job_folder,
    reports_of,
    run_script,
    values_of,
    write_script,
)
from support.programs import announce

KILLED = 128 + 9


def test_resume_goes_on_from_the_newest_and_may_start_a_job(oarlock):
    assert run_script(oarlock, COUNT, "--resume", arguments=[2]).lines("worker-0") == ["from None"]
    assert "--resume" in run_script(oarlock, COUNT, arguments=[4], code=2).stderr
    assert run_script(oarlock, COUNT, "--resume", arguments=[4]).lines("worker-0") == ["from 2"]
    assert [read_checkpoint(path)["step"] for path in checkpoint_paths(oarlock)] == [1, 2, 3, 4]
    assert values_of(oarlock, "loss") == [1, 1 / 2, 1 / 3, 1 / 4]


def test_running_job_cannot_be_resumed(oarlock):
    script = write_script(oarlock, "print('ready'); gang.wait_for('tried')")
    job = oarlock.start("-n", "job", script)
    job.wait_for("ready")
    assert "still running" in oarlock.run("-n", "job", "--resume", script, code=2).stderr
    announce(oarlock, "tried")
    assert job.wait().returncode == 0


def test_new_job_starts_from_a_path_or_a_job_and_leaves_it_alone(oarlock):
    run_script(oarlock, COUNT, arguments=[2])
    paths = checkpoint_paths(oarlock)
    sources = [(paths[0], 1), ("job", 2), (job_folder(oarlock), 2)]
    for index, (source, step) in enumerate(sources):
        options = "--from-checkpoint", source, "--keep", 1
        result = run_script(oarlock, COUNT, *options, arguments=[4], name=f"new-{index}")
        assert result.lines("worker-0") == [f"from {step}"]
    assert checkpoint_paths(oarlock) == paths


def test_missing_source_is_refused_before_the_job_exists(oarlock):
    result = run_script(oarlock, COUNT, "--from-checkpoint", "absent", code=2)
    assert "no checkpoint at absent" in result.stderr
    assert oarlock.jobs() == []


def test_given_checkpoint_serves_until_the_job_has_its_own(oarlock):
    run_script(oarlock, COUNT, arguments=[3], name="source")
    script = """
        print(oarlock.load_checkpoint()["step"])
        if gang.attempt == 1:
            oarlock.save_checkpoint(step=1)
        if gang.attempt < 2:
            die()
    """
    options = "--from-checkpoint", "source", "--max-restarts", 2
    assert run_script(oarlock, script, *options).lines("worker-0") == ["3", "3", "1"]
    shutil.rmtree(job_folder(oarlock, "source"))
    resumed = run_script(oarlock, COUNT, *options, "--resume", arguments=[1])
    assert resumed.lines("worker-0") == ["from 1"]


def test_restart_reads_the_last_save_from_memory(oarlock):
    script = """
        if gang.attempt == 0:
            oarlock.load_checkpoint()
            oarlock.save_checkpoint(step=1)
            (oarlock.wait_for_checkpoint() / "state.safetensors").unlink()
            die()
        print(oarlock.load_checkpoint())
    """
    assert run_script(oarlock, script).lines("worker-0") == ["{'step': 1}"]


def test_pickled_objects_load_from_ones_own_jobs_and_otherwise_need_trust(oarlock, monkeypatch):
    monkeypatch.setenv("OARLOCK_HOME", str(oarlock.home))
    run_script(oarlock, "oarlock.save_checkpoint(steps=range(3))")
    (own,) = checkpoint_paths(oarlock)
    foreign = shutil.copytree(own, oarlock.cwd / "downloaded")
    assert read_checkpoint(own) == read_checkpoint(foreign, trust=True) == {"steps": range(3)}
    with pytest.raises(CheckpointError, match="trust=True"):
        read_checkpoint(foreign)

    def start_from(*options, **expected):
        script = write_script(oarlock, "print(oarlock.load_checkpoint()['steps'])")
        return oarlock.run("--from-checkpoint", *options, script, **expected)

    assert start_from(own).lines("worker-0") == ["range(0, 3)"]
    assert start_from(foreign, "--trust").lines("worker-0") == ["range(0, 3)"]
    assert "--trust" in start_from(foreign, code=2).stderr


def test_checkpoint_from_elsewhere_needs_no_trust_without_pickles(oarlock):
    run_script(oarlock, COUNT, arguments=[1], name="source")
    foreign = shutil.copytree(*checkpoint_paths(oarlock, "source"), oarlock.cwd / "downloaded")
    result = run_script(oarlock, COUNT, "--from-checkpoint", foreign, arguments=[1])
    assert result.lines("worker-0") == ["from 1"]


LOAD, SAVE = "oarlock.load_checkpoint()", "oarlock.save_checkpoint(step=1)"


@pytest.mark.parametrize(
    ("statements", "options", "code", "attempts"),
    [
        ([LOAD, SAVE.replace("1", "gang.attempt"), "gang.attempt < 6 and die()"], [], 0, 7),
        ([f"{LOAD} or {SAVE}", "die()"], [], KILLED, 4),
        ([LOAD, "die()"], [], KILLED, 1),
        ([SAVE, "oarlock.wait_for_checkpoint()", "die()"], [], KILLED, 1),
        ([LOAD, SAVE, "raise ValueError"], [], 1, 1),
        ([LOAD, SAVE, "sys.exit(3)"], [], 3, 1),
        ([LOAD, SAVE, "die()"], ["--max-restarts", 0], KILLED, 1),
        ([LOAD, SAVE, "die()"], ["--max-restarts", 1], KILLED, 2),
    ],
    ids=[
        "progress",
        "no-progress",
        "never-saves",
        "never-loads",
        "raises",
        "exits",
        "forbidden",
        "limited",
    ],
)
def test_fault_restarts_a_script_that_loads_and_saves(oarlock, statements, options, code, attempts):
    run_script(oarlock, "\n".join(statements), *options, code=code)
    assert len(oarlock.describe("job")["attempts"]) == attempts


def test_ddp_killed_several_times_ends_with_the_same_bits(oarlock):
    script = """
        import hashlib
        import torch
        import torch.distributed as dist
        from torch import nn

        # An attempt's victim, and the step after whose update it dies.
        KILLS = [(1, 5), (0, 9), (1, 13), (0, 17)] if sys.argv[1] == "broken" else []

        def train():
            torch.manual_seed(0)
            network = nn.Sequential(nn.Linear(8, 16), nn.Dropout(0.2), nn.ReLU(), nn.Linear(16, 1))
            model = nn.parallel.DistributedDataParallel(network)
            optimizer = torch.optim.Adam(model.parameters(), lr=0.05)
            scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.05, total_steps=20)
            parts = {"model": model, "optimizer": optimizer, "scheduler": scheduler}
            state = oarlock.load_checkpoint()
            if state:
                torch.set_rng_state(state["random"])
                for name, part in parts.items():
                    part.load_state_dict(state[name])
            for step in range(state["step"] + 1 if state else 1, 21):
                batch = torch.randn(2, 4, 8)[gang.rank]
                optimizer.zero_grad()
                loss = (model(batch) - batch.sum(1, keepdim=True)).square().mean()
                loss.backward()
                optimizer.step()
                scheduler.step()
                oarlock.report(loss=loss)
                if (gang.rank, step) in KILLS[gang.attempt : gang.attempt + 1]:
                    die()
                if step % 3 == 0:
                    saved = {name: part.state_dict() for name, part in parts.items()}
                    oarlock.save_checkpoint(step=step, random=torch.get_rng_state(), **saved)
            weights = nn.utils.parameters_to_vector(model.parameters())
            print(hashlib.sha256(weights.detach().numpy()).hexdigest())

        dist.init_process_group("gloo")
        train()
        dist.destroy_process_group()
    """
    whole, broken = (
        run_script(oarlock, script, "-w", 2, arguments=[name], name=name)
        for name in ("whole", "broken")
    )
    assert len(oarlock.describe("broken")["attempts"]) == 5
    (bits,) = whole.lines("worker-0")
    assert broken.lines("worker-0") == broken.lines("worker-1") == [bits]
    assert values_of(oarlock, "loss", job="broken") == values_of(oarlock, "loss", job="whole")


def test_report_that_follows_its_save_outlasts_a_restart(oarlock):
    script = """
        state = oarlock.load_checkpoint()
        for epoch in range(state["epoch"] + 1 if state else 1, 6):
            oarlock.save_checkpoint(epoch=epoch)
            oarlock.report(epoch=epoch)
            if epoch in (1, 3, 4):
                die()
    """
    run_script(oarlock, script)
    assert values_of(oarlock, "epoch") == [1, 2, 3, 4, 5]
    assert [report["step"] for report in reports_of(oarlock)] == [1, 2, 3, 4, 5]


def test_report_that_follows_a_save_in_memory_outlasts_a_restart_and_a_resume(oarlock):
    script = """
        state = oarlock.load_checkpoint()
        for epoch in range(state["epoch"] + 1 if state else 1, int(sys.argv[1]) + 1):
            oarlock.save_checkpoint(epoch=epoch)
            oarlock.report(epoch=epoch)
            if epoch in (5, 9, 14):
                die()
    """
    run_script(oarlock, script, "--persist-every", "1h", "--keep", 1, arguments=[12])
    run_script(oarlock, script, "--resume", arguments=[16])
    assert values_of(oarlock, "epoch") == list(range(1, 17))


def test_loop_that_saves_again_as_it_resumes_repeats_no_report(oarlock):
    script = """
        state = oarlock.load_checkpoint()
        for step in range(state["step"] if state else 0, 8):
            if step % 3 == 0:
                oarlock.save_checkpoint(step=step)
            oarlock.report(done=step)
            if step == 4 and state is None:
                die()
    """
    run_script(oarlock, script)
    assert values_of(oarlock, "done") == list(range(8))
