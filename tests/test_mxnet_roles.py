"""The roles that `--framework mxnet` completes or refuses."""

from support.programs import environments


def test_an_mxnet_job_with_servers_has_one_scheduler(oarlock):
    mxnet = "--framework", "mxnet", "-w", 1
    tasks = environments(oarlock, *mxnet, "-p", 1)
    roles = {name: variables["DMLC_ROLE"] for name, variables in tasks.items()}
    assert roles == {"worker-0": "worker", "ps-0": "server", "scheduler-0": "scheduler"}
    assert list(environments(oarlock, *mxnet)) == ["worker-0"]
    for schedulers, words in (1, "needs servers"), (2, "one scheduler, not 2"):
        refused = oarlock.run(*mxnet, "--role", f"scheduler={schedulers}", "environment.py", code=2)
        assert words in refused.stderr
