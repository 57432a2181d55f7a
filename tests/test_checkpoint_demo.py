"""The command that `make demo` runs."""

import re

from support.inside_the_loop import reports_of
from support.launcher import EXAMPLES


def test_demo_recovers_from_a_killed_rank_and_says_how_long_that_took(oarlock):
    makefile = EXAMPLES.with_name("Makefile").read_text()
    (command,) = re.findall(r"^demo:.*\n\t\S+/oarlock run (.*)$", makefile, re.MULTILINE)
    (oarlock.cwd / "examples").symlink_to(EXAMPLES)
    result = oarlock.run("-n", "job", *command.split())
    assert "SIGKILL" in result.stderr
    assert "going on after epoch 9" in result.lines("worker-1")
    assert re.search(r"recovered in \d", result.stderr)
    assert float(re.search(r"held-out accuracy: (.*)%", result.stdout)[1]) > 95
    assert [report["step"] for report in reports_of(oarlock)] == list(range(1, 21))
    job = oarlock.describe("job")
    assert job["start"] == "warm", job["start_reason"]
