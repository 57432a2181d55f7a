"""Scripts that begin as real projects' do: each restarts warm, and computes what it does cold."""

import pytest

from script_heads import CORE, COST, EXTRA, VARIABLES, arguments_for

QUICK = {"imports_in_main", "sorted_finetune", "version_in_package"}
HEADS = [
    pytest.param(head, id=head.stem, marks=[] if head.stem in QUICK else [pytest.mark.slow])
    for head in CORE + EXTRA
]


@pytest.mark.parametrize("head", HEADS)
def test_a_restart_imports_next_to_nothing(oarlock, head):
    def run(option):
        result = oarlock.run(option, *arguments_for(head), env=VARIABLES, timeout=300)
        assert "starting again" not in result.stderr
        lines = result.lines("worker-0")
        costs = [cost for line in lines if (cost := COST.match(line))]
        return [line for line in lines if not COST.match(line)], costs[-1]

    cold, cold_cost = run("--cold-start")
    warm, warm_cost = run("--max-restarts=1")
    assert cold[-1].startswith("result: ")
    assert warm == cold * 2
    assert int(warm_cost["own"]) < int(cold_cost["own"]) / 8
