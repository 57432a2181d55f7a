"""A private Ray cluster of one node, which contacts nothing outside this machine."""

import contextlib
import http.server
import os
import secrets
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

START_TIMEOUT = 120


class _UsageSink(http.server.BaseHTTPRequestHandler):
    """A head sends one report even with statistics off, to say that they are."""

    def do_POST(self) -> None:
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_arguments: object) -> None:
        pass


@contextlib.contextmanager
def ray_cluster(cpus: int) -> Iterator[dict[str, str]]:
    """Yields the variables that a driver needs, RAY_ADDRESS among them."""
    # The one guard that will still hold in a later version of Ray.
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        raise RuntimeError("Ray is started only under scripts/loopback-only")
    with contextlib.ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        sink = stack.enter_context(http.server.HTTPServer(("127.0.0.1", 0), _UsageSink))
        threading.Thread(target=sink.serve_forever, daemon=True).start()
        stack.callback(sink.shutdown)
        variables = private_variables(home, sink.server_port)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        log = home / "head.log"
        head = subprocess.Popen(
            [
                *(sys.executable, "-m", "ray.scripts.scripts", "start", "--head", "--block"),
                *(f"--port={port}", f"--num-cpus={cpus}", f"--temp-dir={home}"),
                *("--disable-usage-stats", "--include-dashboard=false", '--resources={"TPU":0}'),
            ],
            env=os.environ | variables | {"PYTHONUNBUFFERED": "1"},
            stdin=subprocess.DEVNULL,
            stdout=stack.enter_context(log.open("wb")),
            stderr=subprocess.STDOUT,
        )
        stack.callback(_stop, head)
        deadline = time.monotonic() + START_TIMEOUT
        while "Ray runtime started" not in log.read_text():
            if head.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"Ray did not start:\n{log.read_text()}")
            time.sleep(0.1)
        yield variables | {"RAY_ADDRESS": f"127.0.0.1:{port}"}


def private_variables(home: Path, sink_port: int) -> dict[str, str]:
    # Without this file, a head asks the clouds' metadata services where it is running.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    return {
        "HOME": str(home),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": f"http://127.0.0.1:{sink_port}/",
        # On Linux too, this makes a node take loopback, with no lookup of a route to the internet.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "TPU_VISIBLE_CHIPS": "",
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
        "PIP_NO_INDEX": "1",
        # At Ray's usual 15, anything else on the machine would slow its workers unfairly.
        "RAY_worker_niceness": "0",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
    }


def _stop(head: subprocess.Popen[bytes]) -> None:
    """`ray stop` would end every cluster on the machine."""
    if head.poll() is not None:
        return
    processes = psutil.Process(head.pid).children(recursive=True)
    head.kill()
    head.wait()
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    psutil.wait_procs(processes, timeout=5)
