"""What a job can count on wherever it runs. Off `local`, its three hosts share no disk."""

import json
import re
import signal

import pytest

from support.launcher import EXAMPLES
from support.programs import SUMMING, assert_summing_resumed
from support.records import cause_of, tasks_of
from support.sites import LocalSite


@pytest.fixture(params=["local", "hosts", "ray"])
def site(request):
    if request.param == "local":
        return LocalSite(request.getfixturevalue("oarlock"))
    return request.getfixturevalue(request.param)


def hosts_used(site, job="job"):
    return {task["host"] for task in tasks_of(site.front.describe(job)).values()}


def test_ddp_gives_the_weights_of_one_process(site):
    script = site.front.write(
        "train.py",
        """
        import json
        import torch
        import torch.distributed as dist

        def train(wrap, rows):
            torch.manual_seed(0)
            x, y, model = torch.randn(12, 4), torch.randn(12, 1), torch.nn.Linear(4, 1)
            wrapped = wrap(model)
            for _ in range(5):
                model.zero_grad()
                (wrapped(x[rows]) - y[rows]).square().mean().backward()
                for parameter in model.parameters():
                    parameter.data -= 0.1 * parameter.grad
            return model.weight[0].tolist()

        dist.init_process_group("gloo")
        together = train(torch.nn.parallel.DistributedDataParallel, slice(dist.get_rank(), None, 3))
        print(json.dumps({"together": together, "alone": train(lambda model: model, slice(None))}))
        dist.barrier()
        dist.destroy_process_group()
        """,
    )
    printed = site.run("-n", "job", "-w", 3, script).json_by_task()
    assert len(printed) == 3
    for weights in printed.values():
        assert weights["together"] == pytest.approx(weights["alone"], abs=1e-5)
    assert len(hosts_used(site)) == len(site.hosts)


def test_tensorflow_chief_ps_and_workers(site):
    for name in ("parameter_server.py", "digits_model.py"):
        site.front.write(name, (EXAMPLES / "tf" / name).read_text())
    roles = ["--role", "chief=1", "-p", 1, "-w", 2, "-c", 0.5]
    chief = site.run("-n", "job", *roles, "parameter_server.py").lines("chief-0")
    assert "the workers took 400 steps" in chief
    assert any("the weights are on /job:ps/" in line for line in chief)
    assert len(hosts_used(site)) == len(site.hosts)


def test_imports_output_reports_and_files(site):
    site.front.write("project/sibling.py", "word = 'sibling'")
    site.front.write("project/parts/nested.py", "word = 'nested'")
    site.front.write(
        "project/train.py",
        """
        import os, pathlib, sys
        import oarlock, sibling
        from parts import nested

        rank = oarlock.world_rank()
        print(sibling.word, nested.word, sys.argv[1], os.environ["COLOUR"])
        print("complaint", rank, file=sys.stderr)
        oarlock.report(score=rank + 0.5)
        pathlib.Path(f"note-{rank}").write_text(f"note of {rank}")
        models = pathlib.Path(sys.argv[sys.argv.index("--job-dir") + 1], "models")
        models.mkdir(parents=True, exist_ok=True)
        (models / str(rank)).write_bytes(bytes([rank]) * 1_000_000)
        """,
    )
    options = ["-n", "job", "-w", 3, "--env", "COLOUR=red", "--job-dir", "out"]
    result = site.run(*options, "project/train.py", "two words")
    logs = site.front.logs("job")
    for rank in range(3):
        assert result.lines(f"worker-{rank}") == ["sibling nested two words red"]
        assert f"[worker-{rank}] complaint {rank}" in result.stderr
        assert f"complaint {rank}" in logs
        assert (site.front.cwd / f"note-{rank}").read_text() == f"note of {rank}"
        assert (site.front.cwd / f"out/models/{rank}").read_bytes() == bytes([rank]) * 1_000_000
        reports = site.front.cli("jobs", "metrics", "job", "--rank", rank, "--json").stdout
        assert f"{rank}.5" in reports
    assert len(hosts_used(site)) == len(site.hosts)
    assert [host.scratch_folders() for host in site.hosts[1:]] == [[]] * len(site.hosts[1:])


FORMS = """
    import json, pathlib, sys
    import oarlock

    rank, form, word = oarlock.world_rank(), sys.argv[1], sys.argv[2]
    bulk = bytes(range(256)) * 5000
    if form == "folder":
        folder = oarlock.load_checkpoint_dir()
        files = sorted(pathlib.Path(folder).glob("*/*")) if folder else []
        loaded = [(file.read_bytes()[len(bulk) :].decode(), file.read_bytes()) for file in files]
        with oarlock.checkpoint_dir() as path:
            pathlib.Path(path, "parts").mkdir(exist_ok=True)
            pathlib.Path(path, "parts", str(rank)).write_bytes(bulk + f"{word} {rank}".encode())
    else:
        suffix = "_shard" if form == "shard" else ""
        state = getattr(oarlock, "load_checkpoint" + suffix)()
        loaded = [(state["text"], state["bulk"])] if state else []
        getattr(oarlock, "save_checkpoint" + suffix)(text=f"{word} {rank}", bulk=bulk)
    assert all(data.startswith(bulk) for _, data in loaded)
    print(json.dumps({"loaded": [text for text, _ in loaded]}))
"""


@pytest.mark.parametrize("form", ["state", "shard", "folder"])
def test_checkpoint_is_resumed_and_given_to_another_job(site, form):
    def loaded(*options, word):
        printed = site.run("-w", 3, *options, script, form, word).json_by_task()
        return [printed[f"worker-{rank}"]["loaded"] for rank in range(3)]

    def saved(word):
        writers = {"state": [[0]] * 3, "shard": [[0], [1], [2]], "folder": [[0, 1, 2]] * 3}[form]
        return [[f"{word} {writer}" for writer in each] for each in writers]

    script = site.front.write("train.py", FORMS)
    assert loaded("-n", "job", word="first") == [[]] * 3
    assert loaded("-n", "job", "--resume", word="second") == saved("first")
    assert loaded("--from-checkpoint", "job", word="third") == saved("second")


def test_interrupted_job_is_resumed(site):
    arguments = ["-n", "job", "-w", 3, site.front.write("train.py", SUMMING)]
    job = site.start(*arguments)
    job.wait_for("paused", 3)
    job.signal(signal.SIGINT)
    site.finish(job, 130)
    assert_summing_resumed(site.run("--resume", *arguments), 3)


def test_exception_is_shown_with_its_task_and_host(site):
    script = site.front.write(
        "train.py",
        """
        import os, socket, time
        if os.environ["RANK"] == "2":
            raise KeyError("raised on " + socket.gethostname())
        time.sleep(600)
        """,
    )
    result = site.run("-n", "job", "-w", 3, script, code=1)
    host = re.search(r"KeyError: 'raised on (.*)'", result.stderr)[1]
    assert f"worker-2 (rank 2 on {host})" in result.stderr
    assert cause_of(site.front.describe("job"))["task"] == "worker-2"


def test_trainer_recovers_returns_results_and_raises(site):
    site.front.write("sibling.py", "class Trouble(Exception): pass")
    script = site.start_script(
        """
        import json, os, socket, time
        import oarlock, sibling
        from site_options import where

        def train(config):
            state = oarlock.load_checkpoint()
            oarlock.report(resumed=bool(state))
            if not state:
                oarlock.save_checkpoint(step=config["step"])
                if oarlock.world_rank() == 0:
                    oarlock.wait_for_checkpoint()
                    os.kill(os.getpid(), 9)
                time.sleep(600)
            return [oarlock.world_rank(), state["step"], socket.gethostname()]

        def fail():
            if oarlock.world_rank() == 2:
                raise sibling.Trouble("on purpose")

        def load():
            return oarlock.load_checkpoint()["step"]

        with oarlock.Trainer("tensorflow", 3, **where) as trainer:
            seen = {"results": trainer.run(train, {"step": 7}), "saved": trainer.latest_checkpoint}
            try:
                trainer.run(fail)
            except sibling.Trouble as error:
                seen["raised"] = str(error)
            seen["given"] = trainer.run(load, checkpoint={"step": 9})
        print(json.dumps(seen))
        """
    )
    seen = json.loads(site.finish(script).stdout)
    assert [result[:2] for result in seen["results"]] == [[0, 7], [1, 7], [2, 7]]
    assert len({result[2] for result in seen["results"]}) == len(site.hosts)
    assert (seen["saved"], seen["raised"], seen["given"]) == ({"step": 7}, "on purpose", [9] * 3)


def test_driver_runs_each_role(site):
    script = site.start_script(
        """
        import json, os, socket, time
        import oarlock
        from site_options import where

        def process(args):
            config = json.loads(os.environ["TF_CONFIG"])
            if config["task"]["type"] == "ps":
                time.sleep(600)
            return [args, config["cluster"]]

        one = {"cores": 0.5, "memory": 0.01, "instances": 1}
        with oarlock.Driver.build({"chief": one, "ps": one, "worker": one}, **where) as cluster:
            print(json.dumps(cluster.start(process, "hello")))
        """
    )
    results = json.loads(site.finish(script).stdout)
    assert results["ps-0"] is None
    assert results["chief-0"] == results["worker-0"]
    word, cluster = results["chief-0"]
    assert word == "hello"
    assert len({address.split(":")[0] for (address,) in cluster.values()}) == len(site.hosts)
