"""A job that is killed ends as an unbroken one, for each framework and kind of loader.

One job runs all the trials of a test, each in a stage, since a restart is far quicker than a start.
"""

import collections
import json
import random
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

from support.inside_the_loop import reports_of

PROGRAMS = Path(__file__).with_name("programs")
ROWS, EPOCHS = 12, 2
DEEPSPEED = Path(sys.prefix, "extra", "deepspeed")


@dataclass(frozen=True)
class Framework:
    program: str
    ranks: int
    # Each kind of loader or of training, and the steps that it takes on those ranks.
    steps: dict[str, int]
    # Those that give each row once an epoch, on any number of ranks.
    movable: str = ""
    options: tuple[str, ...] = ()


def kinds(names, steps=6, **others):
    return dict.fromkeys(names.split(), steps) | {
        name.replace("_", "-"): count for name, count in others.items()
    }


def keras_on(backend, ranks, steps, movable=""):
    launcher = ("--framework", "jax") if backend == "jax" else ()
    options = "--env", f"KERAS_BACKEND={backend}", *launcher
    return Framework("on_keras.py", ranks, steps, movable, options)


INDEXED = "shuffled workers persistent weighted"
IN_TORCH = f"{INDEXED} bucketed stream stateful datasets-shuffled webdataset"
IN_TORCH += " sampler sampler-workers shard prefetched"
IN_WORKERS = "stream-workers stateful-workers datasets"
IN_KERAS = kinds("arrays py-dataset tf-data tf-data-unsized shard", 12, early=18)
IN_KERAS |= kinds("generator tf-data-repeated shard-repeated", 8)
WITH_DEEPSPEED = "--env", f"PYTHONPATH={DEEPSPEED}", "--env", "DS_ACCELERATOR=cpu"
FRAMEWORKS = {
    "torch": Framework(
        "on_torch.py",
        2,
        kinds(f"{IN_TORCH} fsdp") | kinds(IN_WORKERS, 8),
        f"{IN_TORCH} {IN_WORKERS}",
    ),
    "lightning": Framework(
        "on_lightning.py",
        2,
        kinds(f"{INDEXED} sampler-workers reloaded reader generator prepared-stream fsdp")
        | kinds("bucketed stream stream-workers", 12, accumulated=4, max_steps=5, early=8),
        "shuffled workers persistent sampler-workers prepared-stream",
    ),
    "pytorch_lightning": Framework(
        "on_lightning.py", 1, kinds("shuffled", 12), options=("--env", "PACKAGE=pytorch_lightning")
    ),
    "transformers": Framework(
        "on_transformers.py",
        2,
        kinds("shuffled workers persistent epoch-logs", accumulated=4, max_steps=5, early=9)
        | kinds("stream datasets-shuffled", 7),
        "shuffled workers accumulated",
    ),
    "accelerate": Framework(
        "on_accelerate.py",
        2,
        kinds(f"{INDEXED} bucketed stream stream-workers datasets-shuffled peeked", accumulated=4),
        f"{INDEXED} bucketed stream",
    ),
    "keras-jax": keras_on("jax", 1, IN_KERAS),
    "keras-jax-ranks": keras_on("jax", 2, kinds("shard"), "shard"),
    "keras-torch": keras_on("torch", 1, IN_KERAS | {"loader": 12}),
    "keras-tensorflow": keras_on("tensorflow", 1, IN_KERAS),
    "deepspeed": Framework("on_transformers.py", 2, kinds("deepspeed"), options=WITH_DEEPSPEED),
}
# For CI: how many kinds of each framework are drawn.
SAMPLE = {"torch": 4, "lightning": 2, "transformers": 2, "accelerate": 2, "keras-torch": 2}
EVERY_KIND = [(name, kind) for name, one in FRAMEWORKS.items() for kind in one.steps]


def run_trials(oarlock, framework, ranks, trials):
    deaths = sum(len(trial.get("kills", ())) for trial in trials)
    options = "-n", "job", "--resume", "-w", ranks, "--max-restarts", deaths, *framework.options
    program = PROGRAMS / framework.program
    oarlock.run(*options, program, json.dumps(trials), timeout=600 + 30 * deaths)
    for trial in trials:
        if "kills" in trial:
            assert len((oarlock.cwd / f"{trial['name']}.deaths").read_text()) == len(trial["kills"])


def notes_of(oarlock, name):
    """By rank and batch. What a rank noted again after a restart must be the same."""
    notes = {}
    for path in oarlock.cwd.glob(f"{name}.*.jsonl"):
        for note in map(json.loads, path.read_text().splitlines()):
            assert notes.setdefault((path.suffixes[0], note.get("batch")), note) == note, name
    return notes


def reports_by_trial(oarlock, *options):
    """Without those of speed, which Transformers makes."""
    found = collections.defaultdict(list)
    for report in reports_of(oarlock, *options):
        step = report["values"].pop("step", None)
        ((name, values),) = report["values"].items()
        if "train_runtime" not in values:
            kept = {key: one for key, one in values.items() if not key.endswith(("time", "second"))}
            found[name].append((step, kept))
    return found


def compare_with_unbroken(oarlock, framework, plans):
    """`plans` has, for each kind, the steps before which each of its trials is killed."""
    trials = []
    for kind, kills in plans.items():
        trials.append({"name": kind, "kind": kind})
        trials += [{"name": f"{kind}-{n}", "kind": kind, "kills": k} for n, k in enumerate(kills)]
    run_trials(oarlock, framework, framework.ranks, trials)
    assert_same_as_unbroken(oarlock, framework, trials, reports_by_trial(oarlock))


def compare_after_stops(oarlock, framework, kinds):
    """Each kind is left at every step and finished by the next job, or left once more first."""
    plans = {kind: (kind, []) for kind in kinds}
    for kind in kinds:
        for step in range(1, framework.steps[kind]):
            plans[f"{kind}-{step}"] = kind, [step, 1][: 1 + step % 2]
    for turn in range(3):
        trials = [
            {"name": name, "kind": kind, "abandon_after": [*steps, None, None, None][turn]}
            for name, (kind, steps) in plans.items()
        ]
        run_trials(oarlock, framework, framework.ranks, trials)
    # Stages take turns here, as in no program, so which reports stand is left to the kills.
    reports = {
        name: list(dict.fromkeys(map(repr, made)))
        for name, made in reports_by_trial(oarlock, "--superseded").items()
    }
    assert_same_as_unbroken(oarlock, framework, trials, reports)


def assert_same_as_unbroken(oarlock, framework, trials, reports):
    for trial in trials:
        name, kind = trial["name"], trial["kind"]
        unbroken = notes_of(oarlock, kind)
        assert len(unbroken) > framework.ranks * framework.steps[kind]
        assert notes_of(oarlock, name) == unbroken, trial
        assert reports[name] == reports[kind] != [], trial


def compare_rows(oarlock, framework, sizes, plans):
    """Each trial takes as many steps on each of `sizes` as its plan says, and ends on the last."""
    for turn, ranks in enumerate(sizes):
        trials = [
            {"name": f"{kind}-{n}", "kind": kind, "abandon_after": [*steps, None][turn]}
            for n, (kind, steps) in enumerate(plans)
        ]
        run_trials(oarlock, framework, ranks, trials)
    for trial in trials:
        paths = oarlock.cwd.glob(f"{trial['name']}.*.jsonl")
        notes = [json.loads(line) for path in paths for line in path.read_text().splitlines()]
        counts = collections.Counter(row for note in notes for row in note.get("rows", ()))
        assert counts == dict.fromkeys(range(ROWS), EPOCHS), trial


@pytest.mark.parametrize("name", SAMPLE)
def test_a_sample_of_kills_changes_nothing(oarlock, name):
    framework, dice = FRAMEWORKS[name], random.Random(name)
    # These would make Keras import TensorFlow.
    quick = [kind for kind in framework.steps if not kind.startswith(("tf-data", "shard"))]
    plans = {}
    for kind in dice.sample(quick, SAMPLE[name]):
        first, second = sorted(dice.sample(range(1, framework.steps[kind]), 2))
        plans[kind] = [[first, second]]
    compare_with_unbroken(oarlock, framework, plans)


@pytest.mark.parametrize("name", ["torch", "lightning", "transformers"])
def test_a_sample_of_resumes_on_more_ranks_gives_each_row_once(oarlock, name):
    framework, dice = FRAMEWORKS[name], random.Random(name)
    plans = [(kind, [dice.randrange(1, 6)]) for kind in framework.movable.split()]
    compare_rows(oarlock, framework, [1, 2], plans)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "kind"), EVERY_KIND)
def test_a_kill_at_every_step_changes_nothing(oarlock, name, kind):
    steps = [*range(FRAMEWORKS[name].steps[kind]), "end"]
    twice = [step for step in steps for _ in range(2)]
    compare_with_unbroken(oarlock, FRAMEWORKS[name], {kind: [*([step] for step in steps), twice]})


@pytest.mark.slow
@pytest.mark.parametrize("name", ["lightning", "transformers", "accelerate"])
def test_a_kill_changes_no_bit_on_three_ranks(oarlock, name):
    framework = replace(FRAMEWORKS[name], ranks=3, steps={"shuffled": 4})
    compare_with_unbroken(oarlock, framework, {"shuffled": [[1, 3]]})


@pytest.mark.slow
@pytest.mark.parametrize("name", FRAMEWORKS)
def test_a_stop_at_every_step_changes_nothing(oarlock, name):
    compare_after_stops(oarlock, FRAMEWORKS[name], FRAMEWORKS[name].steps)


@pytest.mark.slow
@pytest.mark.parametrize("sizes", [(1, 2), (2, 1), (2, 1, 2), (3, 2)], ids=str)
@pytest.mark.parametrize("name", [name for name, one in FRAMEWORKS.items() if one.movable])
def test_a_resume_on_other_ranks_at_every_step_gives_each_row_once(oarlock, name, sizes):
    framework = FRAMEWORKS[name]
    plans = [
        (kind, [step, 1][: len(sizes) - 1])
        for kind in framework.movable.split()
        for step in range(1, ROWS // sizes[0] // (2 if kind == "accumulated" else 1))
    ]
    compare_rows(oarlock, framework, sizes, plans)
