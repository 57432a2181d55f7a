"""A command that a test has started, and what it printed."""

import json
import os
import re
import select
import subprocess
import tempfile
from dataclasses import dataclass

from support.waiting import TIMEOUT, wait_until


@dataclass(frozen=True)
class Result:
    returncode: int
    stdout: str
    stderr: str

    def lines(self, task):
        """What one task printed on standard output, without its prefix."""
        return re.findall(rf"^\[{re.escape(task)}\] (.*)$", self.stdout, re.MULTILINE)

    def json_by_task(self):
        """The JSON object that each task printed on a line of its own."""
        printed = re.findall(r"^\[(\S+)\] (\{.*\})$", self.stdout, re.MULTILINE)
        return {task: json.loads(text) for task, text in printed}


class Command:
    """Output goes to files, so a process that outlives the command cannot block its reader."""

    def __init__(self, argv, *, cwd, env, input=None):
        self._stdout, self._stderr = _output_file(), _output_file()
        self.process = subprocess.Popen(
            argv,
            cwd=cwd,
            env=env,
            stdin=subprocess.DEVNULL if input is None else subprocess.PIPE,
            stdout=self._stdout,
            stderr=self._stderr,
            start_new_session=True,
        )
        if input is not None:
            with self.process.stdin as stdin:
                stdin.write(input.encode())

    @property
    def stdout(self):
        return _contents(self._stdout)

    @property
    def stderr(self):
        return _contents(self._stderr)

    def signal(self, number):
        self.process.send_signal(number)

    def wait_for(self, text, count=1):
        """Waits until `text` has been printed `count` times, on either stream."""

        def printed():
            ended = self.process.poll() is not None
            found = (self.stdout + self.stderr).count(text) >= count
            assert found or not ended, f"the command ended without printing {text!r}"
            return found

        wait_until(printed, repr(text))

    def wait(self, timeout=TIMEOUT):
        return Result(self.process.wait(timeout), self.stdout, self.stderr)

    def close(self):
        """Prints the transcript, which pytest shows if the test failed."""
        print(f"$ {' '.join(self.process.args)}  # exit {self.process.poll()}")
        print(self.stdout[-4000:], self.stderr[-6000:], sep="")
        self._stdout.close()
        self._stderr.close()


class Terminal:
    """A command in the foreground of a pseudo-terminal, where typing Ctrl-C signals it."""

    def __init__(self, argv, *, cwd, env):
        self._master, slave = os.openpty()
        self._shown = b""
        self.process = subprocess.Popen(
            ["setsid", "--ctty", *argv], cwd=cwd, env=env, stdin=slave, stdout=slave, stderr=slave
        )
        # Held open so that reading the master never fails when the command exits.
        self._slave = slave

    @property
    def screen(self):
        while select.select([self._master], [], [], 0)[0]:
            self._shown += os.read(self._master, 1 << 16)
        return self._shown.decode(errors="replace").replace("\r\n", "\n")

    def type(self, keys):
        os.write(self._master, keys.encode())

    def wait_for(self, text, count=1):
        wait_until(lambda: self.screen.count(text) >= count, repr(text))

    def wait(self):
        """Returns the exit code."""

        def ended():
            _ = self.screen  # A full terminal would block the command.
            return self.process.poll() is not None

        wait_until(ended, "the command to end")
        return self.process.returncode

    def close(self):
        print(f"$ {' '.join(self.process.args)}  # exit {self.process.poll()}\n{self.screen}")
        os.close(self._master)
        os.close(self._slave)


def _output_file():
    return tempfile.TemporaryFile("a+b")


def _contents(file):
    return os.pread(file.fileno(), os.fstat(file.fileno()).st_size, 0).decode(errors="replace")
