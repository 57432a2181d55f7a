"""Lets the test's own process own jobs, as a user's script would."""

import os
import sys

import oarlock as sgd
from support.in_task import announce


class Owner:
    """Its jobs have the launcher's home, environment and working folder, and end with the test."""

    def __init__(self, launcher, monkeypatch):
        for name in list(os.environ):
            if name not in launcher.env and not name.startswith("PYTEST_"):
                monkeypatch.delenv(name)
        for name, value in launcher.env.items():
            monkeypatch.setenv(name, value)
        monkeypatch.chdir(launcher.cwd)
        self._fronts = []

    def trainer(self, workers=2, *, backend="tensorflow", hook=None, **options):
        """A started Trainer. This backend loads no framework unless the function uses one."""
        trainer = sgd.Trainer(backend, workers, **options)
        self._fronts.append(trainer)
        trainer.start(hook)
        return trainer

    def driver(self, resources, **options):
        self._fronts.append(sgd.Driver.build(resources, **options))
        return self._fronts[-1]

    def close(self):
        for front in self._fronts:
            front.shutdown()


class Recorder(sgd.SGDCallback):
    """Announces `round-N` to the tasks, so that they can act at a fixed point."""

    def __init__(self):
        self.rounds = []
        self.logdir = self.error = None

    def start_training(self, logdir):
        self.logdir = logdir

    def handle_result(self, results):
        self.rounds.append(results)
        announce(f"round-{len(self.rounds)}")

    def finish_training(self, error):
        self.error = error

    def values(self, key):
        return [[report[key] for report in reports] for reports in self.rounds]


def small(instances=1, **more):
    """What a role of a Driver asks for, when that does not matter."""
    return {"cores": 0.1, "memory": 0.01, "instances": instances, **more}


def start_script(oarlock, text, *arguments, name="main.py", env=None):
    return oarlock.spawn(sys.executable, oarlock.write(name, text), *arguments, env=env)


def run_script(oarlock, text, *arguments, **options):
    result = start_script(oarlock, text, *arguments, **options).wait()
    assert result.returncode == 0, result.stderr
    return result
