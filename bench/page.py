"""Keeps the tables of docs/performance.md, and the chart that is drawn from them."""

import re
from pathlib import Path

import chart

PAGE = Path(__file__).resolve().parents[1] / "docs" / "performance.md"


def update(parts: dict[str, str], page: Path = PAGE) -> None:
    """Replaces what lies between `<!-- NAME -->` and `<!-- end -->`, for each name."""
    text = page.read_text()
    for name, content in parts.items():
        before, marker, rest = text.partition(f"<!-- {name} -->\n")
        if not marker:
            raise ValueError(f"{page} has no <!-- {name} -->")
        text = f"{before}{marker}\n{content}\n\n{rest[rest.index('<!-- end -->') :]}"
    page.write_text(text)
    page.with_suffix(".svg").write_text(chart.draw(ratios_in(text)))


def ratios_in(text: str) -> chart.Ratios:
    """Leaves out yardsticks, which are in italics."""
    ratios: chart.Ratios = {}
    heading = ""
    for line in text.splitlines():
        if line.startswith("## "):
            heading = line[3:]
        elif row := re.fullmatch(r"\|[^|]+\|[^|]+\| ([^*|][^|]*) \|[^|]+\| ([\d.]+)x \|.*", line):
            # What follows a comma or a bracket is the peer's settings.
            peer = re.split(r", | \(| with ", row[1].replace("`", ""))[0]
            ratios.setdefault(heading, {}).setdefault(peer, []).append(float(row[2]))
    return ratios
