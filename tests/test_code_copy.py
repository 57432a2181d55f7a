"""The code that goes to other hosts, and the files that come back."""

import os

import pytest

from support.sites import HostsSite

LIST_FILES = """
    import json, pathlib
    here = pathlib.Path(__file__).parent
    files = (str(path.relative_to(here)) for path in here.rglob("*") if path.is_file())
    print(json.dumps({"files": sorted(files)}))
"""


@pytest.fixture
def pair():
    with HostsSite(2) as site:
        yield site


def files_on_the_other_host(pair, *names):
    for name in names:
        pair.front.write(name, "")
    files = pair.run(pair.front.write("train.py", LIST_FILES)).json_by_task()["worker-1"]["files"]
    return set(files) - {"train.py", ".oarlockignore"}


def make_large(path, mebibytes):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.truncate(mebibytes * 2**20)


def test_git_and_environments_stay_and_git_ignored_files_go(pair):
    make_large(pair.front.cwd / ".git/objects/pack", 200)
    pair.front.write(".gitignore", "config.yaml")
    left = ["env/pyvenv.cfg", "env/lib/a.py", "conda/conda-meta/history", "__pycache__/a.pyc"]
    files = files_on_the_other_host(pair, "config.yaml", "naïve name.txt", *left)
    assert files == {".gitignore", "config.yaml", "naïve name.txt"}


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_ignore_file_takes_gitignore_patterns(pair, line_end):
    patterns = ["# notes", "", "*.log", "!keep.log", "data/", "/top.txt", "deep/**/x", "a/b"]
    (pair.front.cwd / ".oarlockignore").write_text("\ufeff" + line_end.join(patterns))
    kept = {"keep.log", "sub/keep.log", "sub/top.txt", "other/data", "deep/y", "sub/a/b", "# notes"}
    left = ["a.log", "sub/b.log", "data/a", "sub/data/keep.log", "top.txt", "deep/1/2/x", "a/b"]
    assert files_on_the_other_host(pair, *kept, *left) == kept


def test_jobs_own_home_is_not_copied(pair):
    pair.front.env["OARLOCK_HOME"] = str(pair.front.as_seen_inside(pair.front.cwd / "jobs"))
    assert files_on_the_other_host(pair, "jobs/earlier") == set()


def test_links_are_followed_but_not_in_circles(pair):
    pair.front.write("../library/module.py", "")
    for name, target in {"library": "../library", "circle": ".", "dangling": "nowhere"}.items():
        (pair.front.cwd / name).symlink_to(target)
    os.mkfifo(pair.front.cwd / "pipe")
    assert files_on_the_other_host(pair) == {"library/module.py"}


def test_large_folder_is_refused_and_its_largest_files_named(pair):
    make_large(pair.front.cwd / "data/images.bin", 90)
    make_large(pair.front.cwd / "weights.pt", 20)
    result = pair.start_node(0, pair.front.write("train.py", "")).wait()
    assert result.returncode == 2
    for words in ("100 MiB", "data/images.bin (90", "weights.pt (20", ".oarlockignore"):
        assert words in result.stderr
    assert pair.front.jobs() == []


def test_ignoring_the_program_is_an_error(pair):
    pair.front.write(".oarlockignore", "*.py")
    result = pair.start_node(0, pair.front.write("train.py", "")).wait()
    assert (result.returncode, "train.py, is left out" in result.stderr) == (2, True)


@pytest.mark.parametrize(
    "arguments",
    [
        ["../project/train.py"],
        ["-m", "package.train"],
        ["--env", "PYTHONPATH=.", "scripts/train.py"],
        ["--code", ".", "scripts/reaching_up.py"],
        ["--no-python", "./start.sh"],
    ],
    ids=["from-another-folder", "module", "pythonpath", "code", "executable"],
)
def test_what_imports_here_imports_there(pair, arguments):
    for folder in ("../project", "."):
        pair.front.write(f"{folder}/sibling.py", "print('imported')")
    for name in ("../project/train.py", "package/train.py", "scripts/train.py"):
        pair.front.write(name, "import sibling")
    pair.front.write(
        "scripts/reaching_up.py",
        "import pathlib, sys; sys.path.append(str(pathlib.Path(__file__).parents[1]))\n"
        "import sibling",
    )
    pair.front.write("start.sh", "#!/bin/sh\nexec python sibling.py")
    (pair.front.cwd / "start.sh").chmod(0o755)
    result = pair.run(*arguments)
    assert result.lines("worker-0") == result.lines("worker-1") == ["imported"]


def test_edits_after_the_start_reach_no_host(pair):
    job = pair.start_node(0, pair.front.write("train.py", "print('as submitted')"))
    job.wait_for("oarlock: job")
    pair.front.write("train.py", "print('edited')")
    pair.start_others()
    result = pair.finish(job)
    assert result.lines("worker-0") == result.lines("worker-1") == ["as submitted"]


def test_lead_wins_a_clash_and_nothing_is_lost(hosts):
    hosts.front.write("earlier.txt", "from before")
    script = hosts.front.write(
        "train.py",
        """
        import os, pathlib, sys
        rank = os.environ["RANK"]
        pathlib.Path("model.txt").write_text(f"model {rank}")
        if rank == "2":
            pathlib.Path("earlier.txt").write_text("from rank 2")
        """,
    )
    result = hosts.run(script)
    assert (hosts.front.cwd / "model.txt").read_text() == "model 0"
    assert (hosts.front.cwd / "earlier.txt").read_text() == "from rank 2"
    (outputs,) = hosts.front.home.glob("**/outputs")
    kept = {file.relative_to(outputs).parts[0]: file.read_text() for file in outputs.rglob("*.txt")}
    assert kept == {"node1": "model 1", "node2": "model 2", "replaced": "from before"}
    assert str(hosts.front.as_seen_inside(outputs)) in result.stderr


def test_files_come_back_from_a_job_that_failed(pair):
    script = pair.front.write(
        "train.py",
        """
        import os
        if os.environ["RANK"] == "1":
            for name in (b"clue", b"latin-1 \\xe9"):
                open(name, "w").write("why")
            raise SystemExit(3)
        """,
    )
    result = pair.run(script, code=3)
    assert [file.read_text() for file in pair.front.cwd.glob("[cl]*")] == ["why", "why"]
    assert "brought back" in result.stderr


def test_shared_folder_is_used_in_place(pair, tmp_path):
    """The test's own folder is the one that every machine sees."""
    script = pair.front.write(
        "train.py",
        """
        import os, pathlib, sys
        pathlib.Path(sys.argv[-1], os.environ["RANK"]).touch()
        print(sys.argv[-1])
        """,
    )
    result = pair.run("--job-dir", tmp_path, script)
    assert result.lines("worker-1") == [str(tmp_path)]
    assert sorted(os.listdir(tmp_path)) == ["0", "1"]
    assert "brought back" not in result.stderr
