"""Each rank's global generators, through a restart."""

from support.inside_the_loop import run_script

# Takes a seed and the step at which to end.
DRAW = """
    import random
    import numpy as np

    for seed in random.seed, np.random.seed:
        seed(int(sys.argv[1]))
    state = oarlock.load_checkpoint()
    for step in range(state["step"] if state else 0, int(sys.argv[2])):
        print(random.random(), np.random.randn())
        oarlock.save_checkpoint(step=step + 1)
"""


def test_a_rank_that_saves_just_after_rank_0_has_died_keeps_its_draws(oarlock):
    script = """
        import random

        random.seed(gang.rank)
        state = oarlock.load_checkpoint()
        for step in range(state["step"] if state else 0, 4):
            drawn = random.random()
            if gang.rank == 1 and step == 1:
                gang.wait_for("dying")
                time.sleep(0.03)
            oarlock.save_checkpoint(step=step + 1)
            if gang.rank == 0 and step == 0:
                oarlock.wait_for_checkpoint()
            if gang.rank == 0 and step == 1:
                gang.announce("dying")
                die()
            if not state and step == 1:
                time.sleep(60)
        random.seed(gang.rank)
        print(drawn == [random.random() for _ in range(4)][-1])
    """
    result = run_script(oarlock, script, "-w", 2)
    assert "restarting from checkpoint 2" in result.stderr
    assert result.lines("worker-0") == result.lines("worker-1") == ["True"]


def test_a_new_rank_gets_a_stream_of_its_own_and_a_new_job_keeps_its_seed(oarlock):
    unbroken = run_script(oarlock, DRAW, arguments=[0, 4], name="unbroken").lines("worker-0")
    run_script(oarlock, DRAW, arguments=[0, 2])
    given = run_script(oarlock, DRAW, "--from-checkpoint", "job", arguments=[0, 4], name="new")
    assert given.lines("worker-0") == unbroken[:2]
    grown = run_script(oarlock, DRAW, "--resume", "-w", 3, arguments=[0, 4])
    assert grown.lines("worker-0") == unbroken[2:]
    lines = [*unbroken, *grown.lines("worker-1"), *grown.lines("worker-2")]
    assert len(set(" ".join(lines).split())) == 16
