"""Draws ratios as dots on a logarithmic axis, with a line for each peer."""

import math
from xml.sax.saxutils import escape

# By heading, and then by peer.
Ratios = dict[str, dict[str, list[float]]]

WIDTH, LEFT, RIGHT, TOP, LINE = 860, 270, 30, 66, 19
TICKS = (0.01, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 10_000)
BEHIND, AHEAD, TWICE, INK, FAINT = "#d55e00", "#8c959f", "#0072b2", "#1f2328", "#e4e7eb"


def draw(ratios: Ratios) -> str:
    every = [ratio for peers in ratios.values() for some in peers.values() for ratio in some]
    low, high = max(min([0.5, *every]), TICKS[0]) / 1.2, max([10, *every]) * 1.2
    bottom = TOP + LINE * sum(len(peers) + 1 for peers in ratios.values())

    def place(ratio: float) -> int:
        share = math.log(max(ratio, low) / low) / math.log(high / low)
        return round(LEFT + share * (WIDTH - LEFT - RIGHT))

    title = "How many times less Oarlock costs than its peer: a dot for each row of the tables"
    parts = [_text(12, 22, title, 'font-weight="bold" font-size="14"')]
    for index, (colour, meaning) in enumerate(
        [(BEHIND, "behind"), (AHEAD, "level or ahead"), (TWICE, "twice or better")]
    ):
        parts += [_dot(LEFT + 140 * index, 42, colour), _text(LEFT + 140 * index + 10, 46, meaning)]
    for tick in (tick for tick in TICKS if low <= tick <= high):
        x = place(tick)
        parts += [
            _line(x, TOP, x, bottom, INK if tick == 1 else FAINT),
            _text(x, bottom + 16, f"{tick:g}x", 'text-anchor="middle"'),
        ]
    y = TOP - LINE // 2
    for heading, peers in ratios.items():
        y += LINE
        parts.append(_text(12, y + 4, heading, 'font-weight="bold"'))
        for peer, some in peers.items():
            y += LINE
            parts.append(_text(24, y + 4, peer))
            parts.append(_line(LEFT, y, place(max(some)), y, FAINT))
            for ratio in some:
                colour = BEHIND if ratio < 1 else AHEAD if ratio < 2 else TWICE
                parts.append(_dot(place(ratio), y, colour))
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + 28}" '
            f'width="{WIDTH}" font-family="sans-serif" font-size="12" fill="{INK}">',
            '<rect width="100%" height="100%" fill="white"/>',
            *parts,
            "</svg>\n",
        ]
    )


def _text(x: int, y: int, words: str, style: str = "") -> str:
    return f'<text x="{x}" y="{y}" {style}>{escape(words)}</text>'


def _line(x1: int, y1: int, x2: int, y2: int, colour: str) -> str:
    return f'<path d="M{x1} {y1}L{x2} {y2}" stroke="{colour}"/>'


def _dot(x: int, y: int, colour: str) -> str:
    return f'<circle cx="{x}" cy="{y}" r="4.5" fill="{colour}" fill-opacity="0.8"/>'
