"""Measures Oarlock beside its peers and prints the results as Markdown."""

import argparse

import checkpoints
import cluster
import collectives
import data
import jobs
import launch
import simulation
import trainer
from harness import describe_machine, format_table

# Each area is a module whose `measure(repeats)` yields comparisons.
AREAS = {
    "launch": launch,
    "checkpoints": checkpoints,
    "collectives": collectives,
    "trainer": trainer,
    "cluster": cluster,
    "jobs": jobs,
    "data": data,
    "simulation": simulation,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python bench", description=__doc__)
    parser.add_argument("areas", nargs="*", metavar="AREA", help=f"{', '.join(AREAS)}; default all")
    parser.add_argument("--repeats", type=int, default=3, help="runs of each contender")
    arguments = parser.parse_args()
    if unknown := set(arguments.areas) - AREAS.keys():
        parser.error(f"no area named {', '.join(sorted(unknown))}; choose from {', '.join(AREAS)}")
    if arguments.repeats < 1:
        parser.error("--repeats must be at least 1")

    print(f"{describe_machine()}\nMedians of {arguments.repeats} interleaved runs.", flush=True)
    for name in arguments.areas or AREAS:
        table = format_table(AREAS[name].measure(arguments.repeats))
        print(f"\n## {name.capitalize()}\n\n{table}", flush=True)


if __name__ == "__main__":
    main()
