"""Several training runs in one program."""

from support.inside_the_loop import checkpoints_of, reports_of, run_script

TRIAL = """
    def trial(rate):
        state = oarlock.load_checkpoint()
        weight = state["weight"] if state else 0
        for epoch in range(state["epoch"] if state else 0, 3):
            weight += rate
            oarlock.report(weight=weight)
            oarlock.save_checkpoint(epoch=epoch + 1, weight=weight)
            if weight in (2, 10):
                die()
        return weight
"""


def test_each_stage_has_its_own_checkpoints_and_reports(oarlock):
    script = """
    weights = []
    for rate in 1, 10:
        with oarlock.stage(f"rate-{rate}"):
            weights.append(trial(rate))
            oarlock.report(final=weights[-1])
    print(weights)
    """
    assert run_script(oarlock, TRIAL + script, "--keep", 1).lines("worker-0") == ["[3, 30]"]
    assert [report["values"] for report in reports_of(oarlock)] == [
        {f"rate-{rate}": values}
        for rate in (1, 10)
        for values in [*({"weight": rate * epoch} for epoch in (1, 2, 3)), {"final": rate * 3}]
    ]
    kept = [(one["stage"], one["scores"]["weight"]) for one in checkpoints_of(oarlock)]
    assert kept == [("rate-1", 3), ("rate-10", 30)]


def test_each_stage_has_its_own_place_in_the_data(oarlock):
    script = """
        batches = oarlock.data.range(4).get_shard("rows").iter_batches(batch_size=1)
        for name in "ab":
            with oarlock.stage(name):
                state = oarlock.load_checkpoint() or {"seen": [], "is_done": False}
                for batch in [] if state["is_done"] else batches:
                    state["seen"].append(int(batch["value"][0]))
                    oarlock.save_checkpoint(**state)
                    if len(state["seen"]) == 2:
                        die()
                oarlock.save_checkpoint(seen=state["seen"], is_done=True)
                print(name, state["seen"])
    """
    lines = run_script(oarlock, script).lines("worker-0")
    assert lines == ["a [0, 1, 2, 3]"] * 2 + ["b [0, 1, 2, 3]"]


def test_a_second_run_outside_a_stage_and_a_stage_entered_twice_are_refused(oarlock):
    script = """
    trial(100)
    print(error_of(trial, 1000))
    print(oarlock.load_checkpoint(newest=True)["weight"])
    for _ in range(2):
        print(error_of(oarlock.stage("once")(lambda: None)))
    """
    second, newest, first_entry, again = run_script(oarlock, TRIAL + script).lines("worker-0")
    assert "oarlock.stage(name)" in second
    assert "load_checkpoint(newest=True)" in second
    assert (newest, first_entry) == ("300", "None")
    assert "already been in stage 'once'" in again
