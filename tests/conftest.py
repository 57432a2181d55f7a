import pytest

from support.launcher import Launcher
from support.network import Network
from support.owner import Owner
from support.ray_nodes import RayNodes
from support.sites import HostsSite, RaySite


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


@pytest.fixture
def hosts():
    """Three machines with no disk in common."""
    with HostsSite() as site:
        yield site


@pytest.fixture(scope="module")
def ray_nodes():
    with Network(3) as network:
        yield RayNodes(network.machines)


@pytest.fixture
def ray(ray_nodes):
    """The same, as a Ray cluster that the file's tests use in turn."""
    with RaySite(ray_nodes) as site:
        yield site
