"""Small programs that several test files launch."""

PRINT_ENVIRONMENT = """
    import json, os
    print(json.dumps(dict(os.environ)))
"""

SLEEP = """
    import time
    print("ready")
    time.sleep(600)
"""

# Written beside a script as `gang.py`, to order its tasks without sleeping.
GANG = """
    import os, pathlib, time

    task = os.environ["OARLOCK_TASK"]
    rank = int(os.environ.get("RANK", -1))
    attempt = int(os.environ.get("TORCHELASTIC_RESTART_COUNT", 0))

    def announce(event):
        pathlib.Path(f"{event}.{attempt}").touch()

    def wait_for(event):
        while not os.path.exists(f"{event}.{attempt}"):
            time.sleep(0.005)

    def sleep():
        time.sleep(600)
"""


def write_gang_script(oarlock, text):
    """Writes a script that may `import gang`."""
    oarlock.write("gang.py", GANG)
    return oarlock.write("train.py", text)


def announce(oarlock, event, attempt=0):
    """Releases the tasks that are in `gang.wait_for(event)`."""
    (oarlock.cwd / f"{event}.{attempt}").touch()


def environments(oarlock, *options, env=None):
    """Each task's environment under the given options of `oarlock run`."""
    script = oarlock.write("environment.py", PRINT_ENVIRONMENT)
    printed = oarlock.run(*options, script, env=env).json_by_task()
    assert printed
    return printed


# Needs no framework, but its ranks do meet at MASTER_ADDR, and each step depends on all before it.
# A fresh start stops for good after step 3, so that a fault comes at a known point.
SUMMING = """
    import os, socket, time
    import oarlock

    rank, size = oarlock.world_rank(), oarlock.world_size()
    master = (os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
    if rank == 0:
        server = socket.create_server(("", master[1]))
        peers = [server.accept()[0].makefile("rw") for _ in range(size - 1)]
    while rank != 0:
        try:
            peers = [socket.create_connection(master).makefile("rw")]
            break
        except ConnectionRefusedError:
            time.sleep(0.01)

    def add_up(value):
        if rank == 0:
            value += sum(int(peer.readline()) for peer in peers)
        for peer in peers:
            print(value, file=peer, flush=True)
        return value if rank == 0 else int(peers[0].readline())

    state = oarlock.load_checkpoint_shard()
    first, weight = (state["step"], state["weight"]) if state else (0, rank)
    for step in range(first + 1, 7):
        weight = 3 * weight + add_up(weight + step)
        oarlock.save_checkpoint_shard(step=step, weight=weight)
        if step == 3:
            oarlock.wait_for_checkpoint()
            print("paused on", socket.gethostname())
            time.sleep(600)
    print(f"from step {first} to weight {weight}")
"""


def assert_summing_resumed(result, size):
    weights = list(range(size))
    for step in range(1, 7):
        total = sum(weights) + size * step
        weights = [3 * weight + total for weight in weights]
    for rank, weight in enumerate(weights):
        assert result.lines(f"worker-{rank}")[-1] == f"from step 3 to weight {weight}"


# Every rank saves its own step. A fresh start goes on until it is told to stop.
YIELDING = """
    import os, random, socket, time
    import oarlock

    state = oarlock.load_checkpoint_shard()
    if state:
        print(f"resumed from step {state['step']}")
        raise SystemExit
    step = 0
    while not oarlock.should_stop():
        step += 1
        if step == 3:
            print("training on", socket.gethostname())
        time.sleep(random.uniform(0, 0.02))
    oarlock.save_checkpoint_shard(step=step)
    print(f"stopped at step {step}")
"""


def common_last_line(result, size, start):
    """What follows `start` in the last such line, which must be the same in every rank."""
    (rest,) = {
        [line for line in result.lines(f"worker-{rank}") if line.startswith(start)][-1][
            len(start) :
        ]
        for rank in range(size)
    }
    return rest
