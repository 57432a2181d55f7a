"""What `make dist` builds, and each way to install, tried outside the checkout."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
import zipfile
from pathlib import Path

import pytest

from support.environments import ISOLATED, Environment
from support.launcher import EXAMPLES
from support.pages import ROOT, blocks

pytestmark = [pytest.mark.slow, pytest.mark.installs]

OLDEST, NEWEST = "3.11", "3.14"
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
SDIST = ROOT / "dist" / f"oarlock-{PROJECT['version']}.tar.gz"
TEST_TOOLS = ("pytest", "pytest-xdist", "hypothesis", "psutil", "safetensors", "ml_dtypes")
S3 = ("s3fs==0.4.2", "moto[s3]", "flask", "flask-cors")


@pytest.fixture(scope="module")
def pythons(tmp_path_factory):
    """By version. Each has what the main job imports, but for Oarlock."""
    made = {}
    for version in (OLDEST, NEWEST):
        made[version] = Environment.with_pytorch(tmp_path_factory.mktemp("python"), version)
        made[version].install("scikit-learn")
    return made


def wheels():
    found = sorted(ROOT.glob("dist/*.whl"))
    assert [wheel.name.split("-")[2:4] for wheel in found] == [
        ["cp311", "cp311"],
        ["cp312", "abi3"],
    ]
    return found


def test_wheels_need_an_old_c_library_and_nothing_of_the_machine_that_built_them(tmp_path):
    for wheel in wheels():
        shown = subprocess.check_output([sys.executable, "-m", "auditwheel", "show", wheel])
        assert int(re.search(rb'tag:\s+"manylinux_2_(\d+)_', shown)[1]) <= 34
        with zipfile.ZipFile(wheel) as archive:
            names = [name for name in archive.namelist() if re.search(r"s/oarlock$|\.so", name)]
            assert len(names) == 2
            for name in names:
                needs = subprocess.check_output(["readelf", "-d", archive.extract(name, tmp_path)])
                assert not re.search(rb"RPATH|RUNPATH|libstdc|libssl", needs)


def test_wheels_carry_the_licences_of_their_libraries():
    for wheel in wheels():
        with zipfile.ZipFile(wheel) as archive:
            licences = f"oarlock-{PROJECT['version']}.dist-info/licenses"
            assert b"Apache" in archive.read(f"{licences}/libopenssl-static/LICENSE.txt")
            assert b"MIT License" in archive.read(f"{licences}/robin-map/LICENSE")


@pytest.mark.parametrize("version", [OLDEST, NEWEST])
@pytest.mark.parametrize("source", ["wheel", "sdist", "git"])
def test_main_job_runs_and_recovers(oarlock, pythons, tmp_path, source, version):
    environment = pythons[version].layer(tmp_path / "environment")
    if source == "wheel":
        environment.install_wheel("oarlock")
    else:
        environment.install(SDIST if source == "sdist" else f"git+{ROOT.as_uri()}")
    shutil.copytree(EXAMPLES, oarlock.cwd, dirs_exist_ok=True)
    command = ("run", "-n", "job", "-w", 2, "digits_recovery.py", "--kill-in-epoch", 10)
    result = oarlock.spawn(ISOLATED, environment.folder / "bin/oarlock", *command).wait()
    assert result.returncode == 0
    assert "going on after epoch 9" in result.lines("worker-1")
    assert float(re.search(r"held-out accuracy: (.*)%", result.stdout)[1]) > 95
    assert oarlock.describe("job")["start"] == "warm"


def test_main_tests_pass_on_the_newest_python(pythons, tmp_path):
    environment = pythons[NEWEST].layer(tmp_path / "environment")
    libraries = ("tensorflow-cpu", "jax", "pandas", "matplotlib", "pillow", "tqdm", "pyyaml")
    extras = "oarlock[data,storage,tensorboard]"
    trainers = (
        "lightning",
        "accelerate",
        "transformers",
        "datasets",
        "peft",
        "hydra-core",
        "wandb",
    )
    environment.install_wheel(extras, *libraries, *trainers, *S3, *TEST_TOOLS)
    environment.pass_tests(
        *("test_launch", "test_failures", "test_warm_start*", "test_reports", "test_checkpoints"),
        *("test_checkpoint_[vt]*", "test_trainer_*", "test_data_[bfjp]*"),
        *("test_hangs", "test_preemption", "test_keep_warm"),
        # The first imports numpy.distutils, which only Python 3.11 has, and the second needs a model.
        # The others compare whole outputs, to which PyTorch 2.10's Gloo adds a line.
        but=("warning_at_import", "fine_tuning", "does_not_back_off", "sharded_tensor_is"),
    )


def test_features_work_with_the_oldest_libraries_that_are_allowed(pythons, tmp_path):
    environment = pythons[OLDEST].layer(tmp_path / "environment")
    groups = (PROJECT["dependencies"], *PROJECT["optional-dependencies"].values())
    oldest = [requirement.replace(">=", "==") for group in groups for requirement in group]
    environment.install_wheel(*oldest, "pandas<3", "scipy", "scikit-learn", *S3, *TEST_TOOLS)
    environment.pass_tests(
        *("test_data_files", "test_trainer_functions", "test_storage"),
        *("test_tensorboard", "test_ray", "test_cpp_worker"),
        # These look inside NumPy 2, and at words that Ray 2.52 leaves out of its error.
        but=("can_configure_a_library", "wrong_token"),
    )


def test_source_install_without_root_as_the_manual_gives_it():
    ((_, script),) = blocks("docs/install.md", "Without root")
    script += "~/oarlock-env/bin/oarlock run -w 2 -m oarlock_user"
    with tempfile.TemporaryDirectory() as home:
        subprocess.run(["tar", "--extract", "--file", SDIST], cwd=home, check=True)
        (clone,) = Path(home).iterdir()
        (clone / "oarlock_user.py").write_text("import oarlock; print(oarlock.world_size())")
        user = {}
        if os.geteuid() == 0:
            subprocess.run(["chown", "--recursive", "nobody", home], check=True)
            user = {"user": "nobody", "group": "nogroup", "extra_groups": []}
        tools = f"{Path(shutil.which('micromamba')).parent}:/usr/bin:/bin"
        env = os.environ | {"HOME": home, "PATH": tools}
        printed = subprocess.check_output(["bash", "-ec", script], cwd=clone, env=env, **user)
    assert b"[worker-1] 2\n" in printed
