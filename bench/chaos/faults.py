"""The faults. Each returns only once it has proof that it fired, and once any outage is over.

`severity`, from 0 to 1, says how long an outage lasts.
"""

import shutil
import signal
import time
from collections.abc import Callable

import psutil

from chaos.gang import HOSTS, Gang
from support.processes import facts_of, is_alive
from support.waiting import wait_until

Fault = Callable[[Gang, int, float], None]

LONGEST_BLIP = 2
# A host leaves two seconds before it is given up, so an outage may end before, between or after.
LONGEST_OVERTIME = 4


def kill_task(gang: Gang, host: int, _severity: float) -> None:
    _kill(lambda: gang.tasks(host), "a task")


def kill_agent(gang: Gang, host: int, _severity: float) -> None:
    tasks = gang.tasks(host)
    _kill(lambda: gang.agents(host), "an agent")
    _wait_for_end(tasks, "its tasks to die with it")


def kill_interpreter(gang: Gang, host: int, _severity: float) -> None:
    """A host has none from such a kill until the next restart, and then its neighbour's dies."""
    _kill(
        lambda: gang.interpreters(host) or gang.interpreters((host + 1) % HOSTS),
        "a warm interpreter",
    )


def kill_keeper(gang: Gang, host: int, _severity: float) -> None:
    _kill_command(gang.site.others[host - 1])
    gang.site.hosts[host].wait_until_no_process_is_left()
    gang.site.others[host - 1] = gang.site.start_node(host)


def reboot_host(gang: Gang, host: int, _severity: float) -> None:
    victim = gang.site.hosts[host]
    victim.machine.kill()
    assert gang.site.others[host - 1].wait().returncode == -signal.SIGKILL
    victim.wait_until_no_process_is_left()
    for folder in victim.scratch_folders():
        shutil.rmtree(folder)
    gang.site.others[host - 1] = gang.site.start_node(host)


def kill_controller(gang: Gang, _host: int, _severity: float) -> None:
    _kill_command(gang.command)
    assert [other.wait().returncode for other in gang.site.others] == [1] * (HOSTS - 1)
    gang.check_that_nothing_is_left()
    assert gang.site.front.describe(gang.name)["state"] == "lost"
    gang.start()


def pause_task(gang: Gang, host: int, severity: float) -> None:
    task = _stop_task(gang, host)
    time.sleep(severity * LONGEST_BLIP)
    task.resume()


def freeze_task(gang: Gang, host: int, _severity: float) -> None:
    verdict = f"worker-{host} (rank {host} on node{host}) hung"
    earlier = gang.command.stderr.count(verdict)
    _wait_for_end([_stop_task(gang, host)], "the stopped task to be ended")
    gang.command.wait_for(verdict, earlier + 1)


def pause_host(gang: Gang, host: int, severity: float) -> None:
    _freeze(gang, host)
    time.sleep(severity * LONGEST_BLIP)
    gang.site.hosts[host].machine.thaw()


def freeze_host(gang: Gang, host: int, severity: float) -> None:
    agents, waits = _agents_behind(gang, host), gang.command.stderr.count("waiting for node")
    _freeze(gang, host)
    if host == 0:
        _wait_for_end(agents, "the other hosts to leave")
        time.sleep(severity * LONGEST_OVERTIME)
    else:
        gang.command.wait_for("waiting for node", waits + 1)
    gang.site.hosts[host].machine.thaw()
    _wait_for_end(agents, "the thawed agent to leave")


def drop_packets(gang: Gang, host: int, severity: float) -> None:
    _cut_off(gang, host)
    time.sleep(severity * LONGEST_BLIP)
    gang.site.hosts[host].machine.reconnect()


def cut_off_host(gang: Gang, host: int, severity: float) -> None:
    agents = _agents_behind(gang, host)
    _cut_off(gang, host)
    _wait_for_end(agents, "the agents that were cut off to leave")
    time.sleep(severity * LONGEST_OVERTIME)
    gang.site.hosts[host].machine.reconnect()


def split_hosts(gang: Gang, host: int, _severity: float) -> None:
    """Both still reach the controller, so only the silence of their ranks tells."""
    tasks = gang.tasks(host)
    _cut_off(gang, host, gang.site.hosts[1 if host == 2 else 2].machine.address)
    _wait_for_end(tasks, "the hang to be noticed")
    gang.site.hosts[host].machine.reconnect()


def targets(fault: Fault, spared_agent: int) -> list[int]:
    """The hosts that the fault can strike without ending that host's agent, or the controller."""
    others = [host for host in range(HOSTS) if host != spared_agent]
    remote = [host for host in others if host != 0]
    if fault in (freeze_host, cut_off_host):
        return list(range(HOSTS)) if spared_agent == 0 else remote
    if fault in (kill_keeper, reboot_host):
        return remote
    if fault is split_hosts:
        return [1, 2]
    return others if fault is kill_agent else list(range(HOSTS))


def _kill(find: Callable[[], list[psutil.Process]], what: str) -> None:
    """During a restart there may be none yet, or one that goes before it is struck."""
    struck = wait_until(lambda: facts_of(find()[:1], psutil.Process.kill), f"{what} to kill")
    _wait_for_end(list(struck), f"{what} to die")


def _kill_command(command) -> None:
    command.signal(signal.SIGKILL)
    assert command.wait().returncode == -signal.SIGKILL


def _wait_for_end(processes: list[psutil.Process], what: str) -> None:
    wait_until(lambda: not any(is_alive(process.pid) for process in processes), what)


def _stop_task(gang: Gang, host: int) -> psutil.Process:
    (task,) = gang.tasks(host)
    task.suspend()
    wait_until(lambda: task.status() == psutil.STATUS_STOPPED, "the task to stop")
    return task


def _freeze(gang: Gang, host: int) -> None:
    machine = gang.site.hosts[host].machine
    machine.freeze()
    wait_until(
        lambda: (
            psutil.STATUS_STOPPED in facts_of(machine.processes(), psutil.Process.status).values()
        ),
        "the host to stop",
    )


def _cut_off(gang: Gang, host: int, *peers: str) -> None:
    machine = gang.site.hosts[host].machine
    machine.cut_off(*peers)
    wait_until(machine.dropped_packets, "a packet to be dropped")


def _agents_behind(gang: Gang, host: int) -> list[psutil.Process]:
    """Those that lose the controller when this host is out of reach."""
    hosts = range(1, HOSTS) if host == 0 else [host]
    agents = [agent for each in hosts for agent in gang.agents(each)]
    assert len(agents) >= len(hosts), agents
    return agents
