"""Measures Oarlock beside its peers and puts the results in docs/performance.md."""

import argparse
import sys
import traceback

import chaos
import checkpoints
import cluster
import collectives
import data
import finetune
import formats
import goodput
import history
import jobs
import launch
import loaders
import page
import script_heads
import simulation
import states
import trainer
import transfers
from harness import describe_machine, format_table

# Each area is a module whose `measure(repeats)` yields comparisons.
AREAS = {
    "launch": launch,
    "finetune": finetune,
    "heads": script_heads,
    "goodput": goodput,
    "chaos": chaos,
    "checkpoints": checkpoints,
    "states": states,
    "collectives": collectives,
    "trainer": trainer,
    "cluster": cluster,
    "jobs": jobs,
    "history": history,
    "transfers": transfers,
    "data": data,
    "loaders": loaders,
    "formats": formats,
    "simulation": simulation,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python bench", description=__doc__)
    parser.add_argument("areas", nargs="*", metavar="AREA", help=f"{', '.join(AREAS)}; default all")
    parser.add_argument("--repeats", type=int, default=3, help="runs of each contender")
    parser.add_argument("--print-only", action="store_true", help="leave the page as it is")
    arguments = parser.parse_args()
    if unknown := set(arguments.areas) - AREAS.keys():
        parser.error(f"no area named {', '.join(sorted(unknown))}; choose from {', '.join(AREAS)}")
    if arguments.repeats < 1:
        parser.error("--repeats must be at least 1")

    print(f"{describe_machine()}\nMedians of {arguments.repeats} interleaved runs.", flush=True)
    failed = []
    for name in arguments.areas or AREAS:
        try:
            table = format_table(AREAS[name].measure(arguments.repeats))
        except Exception:
            # The other areas are still worth having.
            traceback.print_exc()
            failed.append(name)
            continue
        print(f"\n## {name.capitalize()}\n\n{table}", flush=True)
        if not arguments.print_only:
            page.update({"machine": describe_machine(), name: table})
    if failed:
        sys.exit(f"could not measure {', '.join(failed)}")


if __name__ == "__main__":
    main()
