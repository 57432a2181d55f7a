import pytest

from support.launcher import Launcher
from support.owner import Owner


@pytest.fixture
def oarlock(tmp_path):
    """The installed binary, or OARLOCK_TEST_BINARY. The test fails if it leaves a process."""
    launcher = Launcher(tmp_path)
    yield launcher
    launcher.close()


@pytest.fixture
def owner(oarlock, monkeypatch):
    """Starts Trainers and Drivers in the test's own process."""
    owner = Owner(oarlock, monkeypatch)
    yield owner
    owner.close()
