"""`oarlock jobs submit` on a Ray cluster whose nodes share no disk."""

from support.distributions import make_wheel, offline_pip
from support.submitting import finish


def test_package_and_code_reach_every_node(ray):
    front = ray.front
    wheel = make_wheel(front.cwd / "dist", "helper", {"helper.py": "WORD = 'installed'"})
    front.write("project/util/words.py", "WORD = 'sibling'")
    front.write("project/trainer/__init__.py", "")
    front.write(
        "project/trainer/task.py",
        "import helper, socket, util.words as w; print(socket.gethostname(), helper.WORD, w.WORD)",
    )
    where = [f"--{name}={value}" for name, value in ray.keywords.items()]
    pip = [f"--env={name}={value}" for name, value in offline_pip("dist").items()]
    code = ["--package-path", "project/trainer", "-u", wheel.relative_to(front.cwd)]
    finish(front, "-n", "job", "-w", 3, "-m", "trainer.task", *where, *pip, *code)
    assert sorted(front.logs(f"job-worker-{rank}") for rank in range(3)) == [
        f"node{index} installed sibling\n" for index in range(3)
    ]
