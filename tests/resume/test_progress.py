"""A loop that saves at the top of each epoch, and so saves again what it has loaded."""

import pytest

from support.inside_the_loop import checkpoints_of, reports_of, run_script


@pytest.mark.parametrize("extra", ["0", "time.time() % 1"], ids=["same", "with-a-time"])
def test_restarts_that_get_no_further_are_given_up(oarlock, extra):
    script = f"""
        state = oarlock.load_checkpoint()
        for epoch in range(state["epoch"] if state else 0, 10):
            oarlock.save_checkpoint(epoch=epoch, extra={extra})
            if epoch == 3:
                die()
            oarlock.report(loss=1 / (epoch + 1))
    """
    run_script(oarlock, script, "--keep", 3, code=137)
    assert len(oarlock.describe("job")["attempts"]) == 4
    if extra == "0":
        assert [one["scores"]["epoch"] for one in checkpoints_of(oarlock)] == [1, 2, 3]


@pytest.mark.parametrize("when", ["training", "reported"])
def test_each_epoch_is_reported_once(oarlock, when):
    script = """
        state = oarlock.load_checkpoint()
        for epoch in range(state["epoch"] if state else 0, 6):
            oarlock.save_checkpoint(epoch=epoch)
            if (sys.argv[1], epoch, state) == ("training", 3, None):
                die()
            oarlock.report(epoch=epoch)
            if (sys.argv[1], epoch, state) == ("reported", 3, None):
                die()
    """
    run_script(oarlock, script, arguments=[when])
    reports = [(one["step"], one["values"]["epoch"]) for one in reports_of(oarlock)]
    assert reports == [(epoch + 1, epoch) for epoch in range(6)]
