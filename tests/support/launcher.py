"""The `oarlock` binary, with a home and a working folder of its own."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

from support.command import Command, Terminal
from support.processes import kill_all, processes_with
from support.waiting import TIMEOUT, wait_until

PYTHON_BIN = Path(sys.executable).parent
BINARY = Path(os.environ.get("OARLOCK_TEST_BINARY", PYTHON_BIN / "oarlock")).absolute()
EXAMPLES = Path(__file__).parents[2] / "examples"

# Everything else in the developer's environment (PYTHONUNBUFFERED, OMP_NUM_THREADS, ...) could do
# Oarlock's work for it or change its decisions.
INHERITED = ("HOME", "LANG", "LD_LIBRARY_PATH", "TMPDIR", "ASAN_OPTIONS", "UBSAN_OPTIONS")


class Launcher:
    """Arguments may be numbers or paths. `env` adds to the test's environment."""

    def __init__(self, folder):
        self.home = folder / "home"
        self.cwd = folder / "cwd"
        self.cwd.mkdir()
        self.env = {name: os.environ[name] for name in INHERITED if name in os.environ} | {
            "PATH": f"{PYTHON_BIN}{os.pathsep}{os.environ['PATH']}",
            "OARLOCK_HOME": str(self.home),
        }
        self._commands = []

    def write(self, name, text):
        """Writes a file, dedented, in the working folder and returns its path."""
        path = self.cwd / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"))
        return path

    def spawn(self, *argv, env=None, input=None):
        """Starts any program in the test's environment."""
        return self._track(Command, argv, env, input=input)

    def start(self, *args, **options):
        """Starts `oarlock run` in the background."""
        return self.spawn(BINARY, "run", *args, **options)

    def start_on_terminal(self, *args, env=None):
        return self._track(Terminal, (BINARY, "run", *args), env)

    def cli(self, *args, code=0, timeout=TIMEOUT, **options):
        """Runs `oarlock` to its end and checks its exit code, unless `code` is None."""
        result = self.spawn(BINARY, *args, **options).wait(timeout)
        assert code in (None, result.returncode), (
            f"exit code {result.returncode}, not {code}:\n{result.stderr[-4000:]}"
        )
        return result

    def run(self, *args, **options):
        """Runs `oarlock run` as `cli` does."""
        return self.cli("run", *args, **options)

    def jobs(self):
        return json.loads(self._query("list", "--json"))

    def describe(self, job):
        return json.loads(self._query("describe", job, "--json"))

    def logs(self, name, *args):
        return self._query("logs", name, *args)

    def processes(self):
        return processes_with("OARLOCK_HOME", self.home)

    def wait_until_no_process_is_left(self):
        wait_until(lambda: not self.processes(), "every process to end", timeout=15)

    def close(self):
        """Fails if any process is left, after killing it."""
        try:
            self.wait_until_no_process_is_left()
        except AssertionError:
            left = "\n".join(kill_all(self.processes()))
            raise AssertionError(f"processes were left behind:\n{left}") from None
        finally:
            for command in self._commands:
                command.close()

    def _query(self, *args):
        """Kept out of the transcript, which a test that polls would otherwise flood."""
        argv = [BINARY, "jobs", *map(str, args)]
        output = subprocess.check_output(argv, cwd=self.cwd, env=self.env, timeout=TIMEOUT)
        return output.decode(errors="replace")

    def _track(self, kind, argv, env, **options):
        argv = [str(argument) for argument in argv]
        command = kind(argv, cwd=self.cwd, env=self.env | (env or {}), **options)
        self._commands.append(command)
        return command
