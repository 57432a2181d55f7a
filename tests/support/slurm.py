"""A Slurm cluster on a test network. The first machine also has the controller."""

import getpass
import os

from support.waiting import wait_until

CONFIGURATION = """
ClusterName=test
SlurmctldHost=node0({head.address})
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SlurmdParameters=config_overrides
ReturnToService=2
PartitionName=all Nodes=ALL Default=YES State=UP
"""


def start_slurm(hosts):
    """Returns once every node is idle. Slurm's commands then work on each host."""
    machines = [host.machine for host in hosts]
    folder = machines[0].mount / "slurm"
    text = CONFIGURATION.format(head=machines[0], user=getpass.getuser(), folder=folder)
    text += "".join(f"NodeName={each.name} NodeAddr={each.address} CPUs=2\n" for each in machines)
    key, env = os.urandom(128), {"SLURM_CONF": str(folder / "slurm.conf")}
    for host, machine in zip(hosts, machines, strict=True):
        host.env |= env
        files = machine.disk / "slurm"
        for name in ("state", "spool"):
            (files / name).mkdir(parents=True)
        (files / "slurm.conf").write_text(text)
        (files / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        (files / "munge.key").touch(0o600)
        (files / "munge.key").write_bytes(key)
        paths = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed")]
        socket = f"--socket={folder}/munge.socket"
        machine.start_daemon("munged", "--foreground", "--force", socket, *paths, env={})
        wait_until((files / "munge.socket").exists, "munged")
    machines[0].start_daemon("slurmctld", "-D", env=env).wait_for("Running as primary")
    for machine in machines:
        machine.start_daemon("slurmd", "-D", env=env)

    def states():
        return hosts[0].spawn("sinfo", "--noheader", "--Node", "--format=%t").wait().stdout.split()

    wait_until(lambda: states() == ["idle"] * len(machines), "Slurm's nodes")
