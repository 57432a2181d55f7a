"""Fits a line on the lead, in the shape of an ML Engine trainer. From examples/cloud:

oarlock jobs submit -f job.yaml --stream-logs
"""

import argparse
import json
import os
from pathlib import Path

from util.points import on_a_line


def fit(points: list[tuple[float, float]], steps: int) -> dict[str, float]:
    slope = intercept = 0.0
    for step in range(steps):
        x, y = points[step % len(points)]
        error = slope * x + intercept - y
        slope -= 0.3 * error * x
        intercept -= 0.3 * error
    return {"slope": slope, "intercept": intercept}


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--job-dir", type=Path, required=True)
    parser.add_argument("--train-steps", type=int, default=1000)
    arguments = parser.parse_args()

    config = json.loads(os.environ["TF_CONFIG"])
    role = config["task"]["type"]
    print(f"{role} {config['task']['index']} of {config['cluster']}")
    if role in ("chief", "master"):
        line = fit(on_a_line(10), arguments.train_steps)
        print(line)
        arguments.job_dir.mkdir(parents=True, exist_ok=True)
        (arguments.job_dir / "line.json").write_text(json.dumps(line))


if __name__ == "__main__":
    main()
