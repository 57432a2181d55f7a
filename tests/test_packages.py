"""Archives, wheels, projects and requirements, installed by a pip that has no network."""

import os
import shutil
import sys
import tarfile
import venv

import pip
import pytest

from support.distributions import make_archive, make_wheel, offline_pip, setup_py
from support.launcher import BINARY
from support.records import cause_of
from support.submitting import finish, output, refusal, submit, wait, wait_for_log
from support.waiting import wait_until

SAY = "import helper; print(helper.WORD)"


@pytest.fixture
def links(oarlock, tmp_path):
    """The only place where pip finds packages by name. It holds `helper`."""
    folder = tmp_path / "links"
    make_wheel(folder, "helper", {"helper.py": "WORD = 'found'"})
    oarlock.env |= offline_pip(folder)
    return folder


def environments(oarlock):
    return [marker.parent for marker in oarlock.home.glob("environments/*/installed")]


def make_python(folder):
    """An interpreter without Oarlock, and its site-packages. It borrows pip to save time."""
    venv.create(folder, symlinks=True)
    site = next(folder.glob("lib/*/site-packages"))
    (site / "pip").symlink_to(pip.__path__[0])
    return folder / "bin/python", site


def test_archive_brings_its_dependencies_and_nothing_is_copied(oarlock, links):
    files = {"trainer/task.py": SAY}
    archive = make_archive(oarlock.cwd, "trainer", files, install_requires=["helper", "psutil"])
    oarlock.write("unrelated.txt", "")
    assert output(oarlock, "-n", "job", "-m", "trainer.task", "-u", archive) == "found\n"
    assert not list(oarlock.home.rglob("unrelated.txt"))
    assert not list(oarlock.home.rglob("psutil")), "what the user has counts as installed"
    assert oarlock.spawn(sys.executable, "-c", SAY).wait().returncode == 1


def test_same_requirements_install_nothing_again(oarlock, links):
    oarlock.write("the base.txt", "helper\\\r\n==1.0\t# pinned; see docs/pins\r\n")
    job = ["--requirements", oarlock.write("requirements.txt", '-r "the base.txt"'), "say.py"]
    oarlock.write("say.py", SAY)
    together = [submit(oarlock, *job) for _ in range(2)]
    for name in together:
        wait(oarlock, name)
    shutil.rmtree(links)
    oarlock.write("say.py", f"{SAY}; print('edited')")
    assert output(oarlock, *job) == "found\nedited\n"
    assert len(environments(oarlock)) == 1

    oarlock.cli("jobs", "delete", *together)
    assert len(environments(oarlock)) == 1
    oarlock.cli("jobs", "delete", *(job["name"] for job in oarlock.jobs()))
    assert not list(oarlock.home.glob("environments/*/"))


def test_environment_that_was_not_used_for_a_month_goes_unless_it_is_running(oarlock, links):
    script = oarlock.write("stay.py", "import time; print('ready'); time.sleep(600)")
    running = submit(oarlock, "--requirements", oarlock.write("none.txt", ""), script)
    wait_for_log(oarlock, running, "ready")
    (in_use,) = environments(oarlock)
    old, recent = (in_use.with_name(name) for name in ("old", "recent"))
    for folder in old, recent:
        (folder / "venv").mkdir(parents=True)
    for folder in old, in_use:
        os.utime(folder, (0, 0))
    finish(oarlock, "-u", next(links.iterdir()), oarlock.write("say.py", SAY))
    assert [folder.exists() for folder in (old, recent, in_use)] == [False, True, True]
    oarlock.cli("jobs", "cancel", running)


def test_what_an_interrupted_submission_gathered_is_removed_by_the_next(oarlock, links):
    os.mkfifo(oarlock.cwd / "endless.txt")
    job = ["jobs", "submit", "-u", next(links.iterdir()), "--program", "true"]
    submission = oarlock.spawn(BINARY, *job, "--requirements", "endless.txt")
    wait_until(lambda: list(oarlock.home.rglob("*.whl")), "the wheel to be copied")
    oarlock.cli(*job, "--requirements", "missing.txt", code=2)
    assert list(oarlock.home.rglob("*.whl")), "one that is still at work is left alone"
    submission.process.terminate()
    submission.wait()
    oarlock.cli(*job, "--requirements", "missing.txt", code=2)
    assert not list(oarlock.home.rglob("*.whl"))


def test_resume_with_other_packages_keeps_the_requirements_as_submitted(oarlock, links):
    wheel = make_wheel(oarlock.cwd / "wheels", "near", {"near.py": "WORD = 'near'"})
    oarlock.write("wheels/base.txt", f"./wheels/{wheel.name}")
    wanted = oarlock.write("wheels/requirements.txt", "-r base.txt")
    text = "import importlib.util, near; print(near.WORD, bool(importlib.util.find_spec('helper')))"
    finish(oarlock, "-n", "job", "--requirements", wanted, oarlock.write("say.py", text))
    shutil.rmtree(wheel.parent)
    oarlock.cli("jobs", "resume", "job", "-W", "-u", next(links.iterdir()))
    assert oarlock.logs("job-worker-0") == "near False\nnear True\n"


def test_wheel_wins_over_the_same_version_in_another_python(oarlock, links, tmp_path):
    python, site = make_python(tmp_path / "other")
    shutil.unpack_archive(next(links.iterdir()), site, "zip")
    before = {path: path.read_bytes() for path in site.glob("helper*/*")}
    script = oarlock.write("say.py", SAY)
    for word in "rebuilt", "rebuilt again":
        wheel = make_wheel(oarlock.cwd, "helper", {"helper.py": f"WORD = {word!r}"})
        assert output(oarlock, "--python", python, "-u", wheel, script) == f"{word}\n"
    assert {path: path.read_bytes() for path in site.glob("helper*/*")} == before
    assert oarlock.spawn(python, script).wait().stdout == "found\n"


def test_python_need_not_have_oarlock(oarlock, tmp_path):
    python, _ = make_python(tmp_path / "other")
    text = "import importlib.util, sys; print(sys.prefix, importlib.util.find_spec('oarlock'))"
    printed = output(oarlock, "--python", python, oarlock.write("train.py", text))
    assert printed == f"{tmp_path / 'other'} None\n"


def test_resume_installs_the_packages_as_submitted_beside_oarlock(oarlock, links):
    script = oarlock.write("train.py", "import helper, oarlock; print(oarlock.world_size())")
    finish(oarlock, "-n", "job", "-w", 2, "-u", next(links.iterdir()), script)
    shutil.rmtree(links)
    shutil.rmtree(oarlock.home / "environments")
    oarlock.cli("jobs", "resume", "job", "-W")
    assert oarlock.logs("job-worker-1") == "2\n2\n"


def test_project_folder_is_installed_without_being_written_to(oarlock, links):
    project = oarlock.write("my project/setup.py", setup_py("trainer")).parent
    oarlock.write("my project/trainer/__init__.py", "")
    oarlock.write("my project/trainer/__main__.py", "print('ran')")
    before = set(project.rglob("*"))
    assert output(oarlock, "-m", "trainer", "-u", project) == "ran\n"
    assert set(project.rglob("*")) == before


def test_dependency_with_a_module_of_the_same_name_does_not_replace_the_code(oarlock, links):
    wheel = make_wheel(links, "tools", {"tools/__init__.py": "", "tools/train.py": ""})
    oarlock.write("train.py", "import tools; print('as submitted')")
    finish(oarlock, "-n", "job", "-m", "train", "-u", wheel)
    assert (oarlock.home / "jobs/job/code/train.py").exists()


def test_package_path_installs_a_git_dependency_and_keeps_its_sibling(oarlock, links, tmp_path):
    oarlock.write("../repository/setup.py", setup_py("remote"))
    oarlock.write("../repository/remote/__init__.py", "WORD = 'cloned'")
    git = ["git", "-C", tmp_path / "repository", "-c", "user.name=a", "-c", "user.email=a@b"]
    for words in ["init"], ["add", "."], ["commit", "-m", "First"]:
        assert oarlock.spawn(*git, *words).wait().returncode == 0
    needs = [f"remote @ git+file://localhost{tmp_path}/repository"]
    extras = {"unused": ["absent"]}
    oarlock.write("setup.py", setup_py("trainer", install_requires=needs, extras_require=extras))
    oarlock.write("trainer/__init__.py", "")
    oarlock.write("util/words.py", "WORD = 'sibling'")
    oarlock.write("trainer/task.py", "import remote, util.words as w; print(remote.WORD, w.WORD)")
    assert output(oarlock, "-m", "trainer.task", "--package-path", "trainer") == "cloned sibling\n"


def test_pips_error_is_the_root_cause(oarlock, links):
    wanted = oarlock.write("requirements.txt", "absent==9")
    submit(oarlock, "-n", "job", "-w", 2, "--requirements", wanted, oarlock.write("say.py", SAY))
    assert "No matching distribution found for absent==9" in wait(oarlock, "job", code=1).stderr
    job = oarlock.describe("job")
    assert (len(job["attempts"]), environments(oarlock)) == (1, [])
    assert "absent==9" in str(cause_of(job))


def test_dependency_links_are_refused_by_name(oarlock):
    keywords = {"dependency_links": ["git+file:///nowhere#egg=remote"]}
    archive = make_archive(oarlock.cwd, "trainer", {}, **keywords)
    assert "dependency_links" in refusal(oarlock, "-m", "trainer", "-u", archive)
    oarlock.write("setup.py", setup_py("trainer", **keywords))
    oarlock.write("trainer/task.py", "")
    assert "dependency_links" in refusal(oarlock, "-m", "trainer.task", "--package-path", "trainer")


@pytest.mark.parametrize(
    ("name", "kind", "target"),
    [
        ("trainer-1.0/../../outside", tarfile.REGTYPE, ""),
        ("{folder}/outside", tarfile.REGTYPE, ""),
        ("trainer-1.0/link", tarfile.SYMTYPE, "../../outside"),
        ("trainer-1.0/link", tarfile.SYMTYPE, "{folder}"),
        ("trainer-1.0/link", tarfile.LNKTYPE, "../outside"),
        ("../outside", tarfile.DIRTYPE, ""),
        # pip drops the top folder, so these leave the folder that it unpacks into.
        ("trainer-1.0/../outside", tarfile.REGTYPE, ""),
        ("trainer-1.0/link", tarfile.SYMTYPE, ".."),
    ],
)
def test_member_that_reaches_outside_is_refused(oarlock, links, tmp_path, name, kind, target):
    member = tarfile.TarInfo(name.format(folder=tmp_path))
    member.type, member.linkname = kind, target.format(folder=tmp_path)
    archive = make_archive(oarlock.cwd, "trainer", {}, odd_member=member)
    assert "reaches outside" in refusal(oarlock, "-m", "trainer", "-u", archive)


def test_unusable_packages_are_refused(oarlock, links):
    wheel = make_wheel(oarlock.cwd, "odd", {"../outside.py": ""})
    for flags, said in [
        (["-u", wheel], "reaches outside"),
        (["-u", "missing.tar.gz"], "missing.tar.gz"),
        (["-u", oarlock.write("text.tar.gz", "words")], "not a source archive"),
        (["--requirements", "missing.txt"], "missing.txt"),
        (["--requirements", oarlock.write("loop.txt", "-r loop.txt")], "includes itself"),
    ]:
        assert said in refusal(oarlock, "-m", "trainer", *flags)
