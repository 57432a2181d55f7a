"""Job files: Oarlock's own, ML Engine's and Cloud-ML's."""

import json

import pytest

from support.submitting import SHOW, finish, refusal, roles_of, shown

OURS = """\
script: show.py
args: [--rate, 0.10, "two words", no, 007, "é😀"]
cpus: 0.25
roles:
  chief: {memory: 64M}
  worker: 2
env:
  MODE: 1.50
"""
ARGS = ["--rate", "0.10", "two words", "no", "007", "é😀"]
AS_JSON = {
    "script": "show.py",
    "args": ARGS,
    "cpus": 0.25,
    "roles": {"chief": {"memory": "64M"}, "worker": 2},
    "env": {"MODE": "1.50"},
}
SAVED = {
    "plain": OURS.encode(),
    "windows": OURS.replace("\n", "\r\n").encode("utf-8-sig"),
    "carriage-returns": OURS.replace("\n", "\r").encode(),
    "utf-16": OURS.encode("utf-16"),
    "marked": f"# A job\n---\n{OURS}\nkeep:\n...\n".encode(),
    "json-with-tabs": json.dumps(AS_JSON, indent="\t", ensure_ascii=False).encode(),
    "json-with-escapes": json.dumps(AS_JSON, separators=(",", ":")).encode(),
}


@pytest.mark.parametrize("form", SAVED)
def test_files_as_people_save_them_give_one_job(oarlock, form):
    oarlock.write("show.py", SHOW)
    (oarlock.cwd / "job").write_bytes(SAVED[form])
    finish(oarlock, "-n", "job", "-f", "job")
    assert roles_of(oarlock, "job") == {"chief": (1, 0.25, 64), "worker": (2, 0.25, 0)}
    task = shown(oarlock, "job-chief-0")
    assert (task["args"], task["env"]["MODE"]) == (ARGS, "1.50")


def test_flags_override_the_file_wherever_they_stand(oarlock):
    oarlock.write("show.py", SHOW)
    finish(oarlock, "-n", "job", "-w", 1, "-f", oarlock.write("job.yaml", OURS), "-c", 0.5, "--")
    assert roles_of(oarlock, "job") == {"chief": (1, 0.5, 64), "worker": (1, 0.5, 0)}
    assert shown(oarlock, "job-chief-0")["args"] == []


def test_run_takes_a_job_file(oarlock):
    file = oarlock.write("job.yaml", "{program: echo, args: [hello], workers: 2}")
    assert oarlock.run("-f", file).lines("worker-1") == ["hello"]


def test_home_folder_and_continued_lines_are_read_as_a_shell_would(oarlock):
    oarlock.write("show.py", SHOW)
    text = "script: ~/show.py\nargs: |\n  --rate 1 \\\n  --tag ~/x\n"
    (oarlock.cwd / "job.yaml").write_text(text)
    oarlock.run("-n", "job", "-f", "job.yaml", env={"HOME": str(oarlock.cwd)})
    assert shown(oarlock, "job-worker-0")["args"] == ["--rate", "1", "--tag", "~/x"]


def test_ml_engine_file(oarlock):
    oarlock.write("show.py", SHOW)
    text = """
        jobId: census
        labels: {team: vision}
        trainingInput:
          scaleTier: CUSTOM
          masterType: complex_model_m
          workerType: n1-standard-4
          workerCount: 2
          parameterServerCount: 0
          pythonModule: show
          args: ["--steps", "5"]
          runtimeVersion: 1.15
          useChiefInTfConfig: true
          scheduling: {maxRunningTime: 7200s}
        """
    finish(oarlock, "--config", oarlock.write("config.yaml", text))
    assert roles_of(oarlock, "census") == {"chief": (1, 16, 14745), "worker": (2, 4, 15360)}
    job = shown(oarlock, "census-chief-0")["config"]["job"]
    assert (job["master_type"], job["args"]) == ("complex_model_m", ["--steps", "5"])


def test_cloud_ml_file(oarlock):
    oarlock.write("show.py", SHOW)
    job = {
        "job_name": "linear",
        "module_name": "show",
        "job_args": "--name 'a b'",
        "cpu_limit": "0.5",
        "memory_limit": "250M",
        "gpu_limit": 0,
        "ps_count": 1,
        "worker_count": 2,
        "framework": "tensorflow",
        "docker_image": None,
        "volume_type": "",
    }
    finish(oarlock, "-f", oarlock.write("job.json", json.dumps(job)))
    assert roles_of(oarlock, "linear") == {"ps": (1, 0.5, 250), "worker": (2, 0.5, 250)}
    assert shown(oarlock, "linear-worker-1")["args"] == ["--name", "a b"]


ALIASES = "args:\n- &a " + "x" * 10_000 + "\n" + "- *a\n" * 10_000
REFUSED = {
    "unknown": ("name: a\nwokers: 2", ["job.yaml:2", "wokers", "'workers'"]),
    "unknown-in-role": ("roles:\n  ps:\n    cpu: 1", ["job.yaml:3", "'cpus'"]),
    "unknown-in-input": ("trainingInput:\n  scaleTeir: BASIC", ["job.yaml:2", "'scaleTier'"]),
    "value": ("name: a\n\nworkers: many", ["job.yaml:3", "many"]),
    "tab": ("roles:\n\tworker: 2", ["job.yaml:2", "tab; use spaces"]),
    "open-quote": ('env:\n  A: "b\nworkers: 2\n', ["job.yaml", "never closed"]),
    "twice": ("max-restarts: 1\nmax_restarts: 2", ["job.yaml:2", "twice"]),
    "tuning": ("trainingInput:\n  hyperparameters: {goal: MAXIMIZE}", ["hyperparameters"]),
    "syntax": ("args: [a", ["not valid YAML"]),
    "empty": ("", ["nothing"]),
    "list": ("- a", ["key: value"]),
    "two-jobs": ("name: a\n---\nname: b", ["several"]),
    "large": ("#" * (2**20 + 1), ["1 MiB"]),
    "deep": ("args: " + "[" * 100_000 + "]" * 100_000, ["nested"]),
    "aliases": (ALIASES, ["expands"]),
    "cycle": ("args: &a [*a]", ["single value"]),
}


@pytest.mark.parametrize("case", REFUSED)
def test_bad_files_are_refused_with_the_place(oarlock, case):
    text, words = REFUSED[case]
    message = refusal(oarlock, "-f", oarlock.write("job.yaml", text), "--program", "true")
    assert [word for word in words if word not in message] == []


@pytest.mark.parametrize(
    "flags", ["-n first -w 2 -p 1 -M 200M", "training first --runtime-version 1.0 --job-dir out"]
)
def test_described_file_runs_the_same_job(oarlock, flags):
    oarlock.write("show.py", SHOW)
    args = ["null", "~", "", "a: b", "#c", "$D", "x\ny", "'"]
    finish(oarlock, *flags.split(), "--env", "A=null", "--env", "B= b ", "show.py", "--", *args)
    text = oarlock.cli("jobs", "describe", "first", "--as-file").stdout
    finish(oarlock, "-n", "second", "-f", oarlock.write("again.yaml", text))
    first, second = (oarlock.describe(name)["spec"] for name in ("first", "second"))
    assert json.dumps(second).replace("second", "first") == json.dumps(first)
