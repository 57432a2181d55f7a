"""With only cloudpickle installed, jobs run, and a feature that needs an extra says which."""

import re
import shutil
import venv
from importlib.metadata import distribution
from pathlib import Path

import pytest

from support.launcher import BINARY

SAVING = """
    import oarlock
    oarlock.report(loss=0.5)
    oarlock.save_checkpoint(epoch=1)
"""


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    """The programs of an environment that has a copy of this Oarlock, and what it requires."""
    folder = tmp_path_factory.mktemp("base")
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/*/site-packages")
    for name in ("oarlock", "cloudpickle"):
        (packages / name).symlink_to(distribution(name).locate_file(name))
    programs = folder / "bin"
    shutil.copy(BINARY, programs)
    locate = Path(shutil.copy(BINARY.with_name("oarlock-locate"), programs))
    locate.write_text(re.sub(r"\A#!.*", f"#!{programs}/python", locate.read_text()))
    return programs


def run(oarlock, base, program, *arguments):
    oarlock.write("train.py", SAVING)
    oarlock.write("rows.py", "import oarlock; oarlock.get_dataset_shard('train')")
    oarlock.write("rows.csv", "x\n1\n")
    return oarlock.spawn(base / program, *arguments).wait()


def test_script_and_trainer_report_and_save(oarlock, base):
    assert run(oarlock, base, "oarlock", "run", "-n", "job", "train.py").returncode == 0
    code = (
        "from oarlock import *\n"
        "with Trainer('tensorflow') as trainer:\n"
        "    loggers = [JsonLoggerCallback(), TBXLoggerCallback()]\n"
        "    train = lambda: report(x=1) or load_checkpoint()\n"
        "    print(trainer.run(train, callbacks=loggers, checkpoint='job'))"
    )
    assert run(oarlock, base, "python", "-c", code).stdout == "[{'epoch': 1}]\n"


@pytest.mark.parametrize(
    ("extra", "options"),
    [
        ("data", "rows.py"),
        ("data", "--dataset train=rows.csv rows.py"),
        ("ray", "--engine ray train.py"),
        ("storage", "--checkpoint-url memory://runs train.py"),
        ("storage", "--from-checkpoint memory://runs train.py"),
        ("storage", "-u memory://trainer.tar.gz train.py"),
    ],
)
def test_option_fails_and_names_its_extra(oarlock, base, extra, options):
    result = run(oarlock, base, "oarlock", "run", *options.split())
    assert result.returncode != 0
    assert f"oarlock[{extra}]" in result.stderr


@pytest.mark.parametrize(
    ("extra", "code"),
    [
        ("data", "oarlock.data.range(3)"),
        ("data", "t = oarlock.Trainer('tensorflow'); t.start(); t.run(print, dataset='rows.csv')"),
        ("ray", "oarlock.Trainer('tensorflow', engine='ray').start()"),
        ("storage", "oarlock.Trainer('tensorflow', checkpoint_url='memory://runs').start()"),
    ],
)
def test_call_raises_and_names_its_extra(oarlock, base, extra, code):
    result = run(oarlock, base, "python", "-c", f"import oarlock; {code}")
    assert result.returncode == 1
    assert f"oarlock[{extra}]" in result.stderr


def test_job_goes_on_without_tensorboard_and_says_what_to_install(oarlock, base):
    result = run(oarlock, base, "oarlock", "run", "-n", "job", "--tensorboard", "train.py")
    assert result.returncode == 0
    assert re.search(r"pip install \S*tensorboard", result.stderr)
    result = run(oarlock, base, "oarlock", "jobs", "tensorboard", "job")
    assert result.returncode == 2
    assert re.search(r"pip install \S*tensorboard", result.stderr)
