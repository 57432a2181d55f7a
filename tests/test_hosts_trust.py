"""Who may join a job, what a peer can ask of it, and where its secret goes."""

import contextlib
import hashlib
import json
import re
import struct
import sys

import pytest

from support.processes import facts_of
from support.programs import PRINT_ENVIRONMENT
from support.sites import PORT

WAIT_FOR_GO = """
    import os, time
    print("ready")
    while os.environ["RANK"] == "0" and not os.path.exists("go"):
        time.sleep(0.005)
"""

# Sends a file's bytes with no TLS, and ends when the other side hangs up.
PLAIN_PEER = """
import contextlib, socket, sys
with socket.create_connection((sys.argv[1], sys.argv[2])) as link:
    with contextlib.suppress(ConnectionError):
        link.sendall(open(sys.argv[3], "rb").read())
        while link.recv(4096):
            pass
"""


def frame(kind, **fields):
    header = json.dumps({"type": kind, **fields}).encode()
    return struct.pack("<II", len(header), 0) + header


class RunningJob:
    def __init__(self, hosts):
        self.hosts, self.visitor = hosts, hosts.hosts[2]
        self.command = hosts.start("-n", "job", hosts.front.write("train.py", WAIT_FOR_GO))
        self.command.wait_for("ready", 3)
        self.version = re.search(r"\d+\.\d+\S*", hosts.front.cli("--version").stdout)[0]

    def visit(self, data, purpose, version=None):
        """Starts a peer that has the secret, and ends when the job hangs up on it."""
        (self.visitor.cwd / "data").write_bytes(data)
        return self.visitor.spawn(
            *("sh", "-c", 'exec "$@" < data', "sh", "openssl", "s_client", "-quiet"),
            *("-connect", self.hosts.endpoint, "-ciphersuites", "TLS_AES_128_GCM_SHA256"),
            *("-psk", hashlib.sha256(self.hosts.secret.encode()).hexdigest()),
            *("-psk_identity", f"oarlock/{version or self.version}/{purpose}"),
        )

    def assert_undisturbed(self):
        (self.hosts.front.cwd / "go").touch()
        result = self.hosts.finish(self.command)
        assert len(self.hosts.front.describe("job")["attempts"]) == 1
        return result


@pytest.fixture
def job(hosts):
    return RunningJob(hosts)


def test_wrong_secret_is_refused(hosts, job):
    result = hosts.start_node(2, env={"OARLOCK_SECRET": "not the secret of this job"}).wait()
    assert result.returncode == 2
    assert "does not share this host's secret" in result.stderr
    assert "refused a connection from 10.77.0.3" in job.assert_undisturbed().stderr


def test_peer_with_no_key_is_refused(hosts, job):
    result = job.visitor.spawn("openssl", "s_client", "-quiet", "-connect", hosts.endpoint).wait()
    assert (result.returncode, result.stdout) == (1, "")
    assert "does not have the job's secret" in job.assert_undisturbed().stderr


def test_another_version_is_told_so(job):
    peer = job.visit(b"", "control", version="99.0.0")
    peer.wait_for("the host has version 99.0.0")
    assert f"the job runs Oarlock {job.version}" in job.assert_undisturbed().stderr


def test_bytes_that_are_not_tls_are_refused(hosts, job):
    for data in (b"GET / HTTP/1.1\r\n\r\n", bytes(range(256)) * 4000, frame("ask_job")):
        (job.visitor.cwd / "data").write_bytes(data)
        peer = job.visitor.spawn(sys.executable, "-c", PLAIN_PEER, "node0", PORT, "data")
        assert peer.wait().returncode == 0
    job.assert_undisturbed()


def test_silent_connections_do_not_keep_hosts_out(hosts):
    job = hosts.start_node(0, "--no-python", "true")
    job.wait_for("oarlock: job")
    program = f"""
        import socket, sys
        links = [socket.create_connection(("node0", {PORT})) for _ in range(200)]
        print("connected", flush=True)
        links[-1].recv(1)
    """
    visitor = hosts.hosts[2]
    visitor.spawn(sys.executable, visitor.write("silent.py", program)).wait_for("connected")
    hosts.start_others()
    hosts.finish(job)


@pytest.mark.parametrize("purpose", ["control", "files"])
def test_malformed_frames_end_only_their_own_link(job, purpose):
    nested = b"[" * 200_000
    for data in (
        struct.pack("<II", 2**32 - 1, 2**32 - 1),
        struct.pack("<II", 2, 64 * 2**20),
        struct.pack("<II", 4, 0) + b"\xff\x00{{",
        struct.pack("<II", len(nested), 0) + nested,
        frame("no such message"),
        frame("arrival", host=7),
        frame("stop_asked", signal=15),
    ):
        # Sooner than the deadline that a silent peer gets.
        assert "errno" not in job.visit(data, purpose).wait(timeout=7).stderr
    job.assert_undisturbed()


def test_file_requests_cannot_leave_the_job_or_its_attempt(hosts, job):
    private = hosts.front.write("../private", "for node 0 alone")
    outside = frame("file_start", name="../../../../../../escaped") + frame("end")
    for data, answer in [
        (frame("fetch", area="code", names=["train.py"]) + frame("end"), 'print("ready")'),
        (frame("fetch", area="code", names=[str(private)]), "outside the job"),
        (frame("fetch", area="code", folder="../../../..", names=["private"]), "outside the job"),
        (frame("fetch", area="working", names=["train.py"]), "outside the job"),
        (frame("put_outputs", label="node9") + outside, "outside its folder"),
        (frame("put_outputs", label="../../../..") + frame("end"), "dismiss"),
        (frame("put_part", attempt=5) + frame("end"), "that attempt is over"),
        (frame("put_part", folder="checkpoint_000001") + frame("end"), "not a save's"),
        (frame("put_part", folder=".pending-0-/../..") + frame("end"), "not a save's"),
    ]:
        assert answer in job.visit(data, "files").wait().stdout
    job.assert_undisturbed()
    assert list(hosts.front.machine.disk.glob("**/escaped")) == []


@pytest.mark.parametrize("rank", [0, 1])
@pytest.mark.parametrize("secret", ["", "too short"])
def test_there_is_no_default_secret(hosts, rank, secret):
    result = hosts.start_node(rank, "--no-python", "true", env={"OARLOCK_SECRET": secret}).wait()
    assert result.returncode == 2
    assert "OARLOCK_SECRET or --secret-file" in result.stderr
    assert hosts.front.jobs() == []


@pytest.mark.parametrize("source", ["variable", "file"])
def test_secret_is_in_no_process_list_log_or_record(hosts, source):
    options = []
    if source == "file":
        # Beside the script, and as an editor on Windows saves it.
        (hosts.front.cwd / "secret").write_text(f"\ufeff{hosts.secret}\r\n")
        del hosts.front.env["OARLOCK_SECRET"]
        options = ["--secret-file", "secret"]
    program = PRINT_ENVIRONMENT + WAIT_FOR_GO.replace('os.environ["RANK"] == "0"', "True")
    script = hosts.front.write("train.py", program)
    job = hosts.start(*options, script)
    job.wait_for("ready", 3)
    for host in hosts.hosts:
        shown = facts_of(host.processes(), lambda each: f"{each.cmdline()} {each.environ()}")
        assert shown
        assert hosts.secret not in " ".join(shown.values())
        for file in host.machine.disk.rglob("*"):
            # A record is written under another name first.
            with contextlib.suppress(FileNotFoundError):
                if file.is_file() and file != hosts.front.cwd / "secret":
                    assert hosts.secret.encode() not in file.read_bytes(), file
    job.process.terminate()
    hosts.finish(job, 143)
    for command in (job, *hosts.others):
        assert hosts.secret not in command.stdout + command.stderr
