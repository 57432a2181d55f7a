"""A Slurm cluster on a test network. The first machine also has the controller."""

import os

from support.waiting import wait_until

# As root, Slurm insists on changing its groups, which a user namespace forbids. So every Slurm
# command runs as an ordinary user, who is the same person outside.
AS_USER = ("unshare", "--map-user=65534", "--map-group=65534")

CONFIGURATION = """
ClusterName=test
SlurmctldHost=node0({head.address})
SlurmUser=nobody
SlurmdUser=nobody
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
    text = CONFIGURATION.format(head=machines[0], folder=folder)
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
        machine.start_daemon(*AS_USER, "munged", "--foreground", "--force", socket, *paths, env={})
        wait_until((files / "munge.socket").exists, "munged")
    machines[0].start_daemon(*AS_USER, "slurmctld", "-D", env=env).wait_for("Running as primary")
    for machine in machines:
        machine.start_daemon(*AS_USER, "slurmd", "-D", env=env)

    def states():
        sinfo = hosts[0].spawn(*AS_USER, "sinfo", "--noheader", "--Node", "--format=%t")
        return sinfo.wait().stdout.split()

    wait_until(lambda: states() == ["idle"] * len(machines), "Slurm's nodes")
