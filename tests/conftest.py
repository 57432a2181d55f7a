import pytest

from support.launcher import Launcher


@pytest.fixture
def oarlock(tmp_path):
    """The installed binary, or OARLOCK_TEST_BINARY. The test fails if it leaves a process."""
    launcher = Launcher(tmp_path)
    yield launcher
    launcher.close()
