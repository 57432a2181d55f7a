"""Reads the fenced blocks of the manual's pages."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def blocks(page, section=None):
    """Each block's language and text; with `section`, only those under that heading."""
    text = (ROOT / page).read_text()
    if section:
        text = text.split(f"\n## {section}\n")[1].split("\n## ")[0]
    return re.findall(r"^```(\w*)\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)


def commands(block):
    return block.replace("\\\n", "").splitlines()


def assert_transcript(shown, printed):
    """Each line that a page shows was printed, but for fractions, made-up names and the host."""

    def steady(text):
        return re.sub(r"\d+\.\d+|-[0-9a-f]{6}\b|(?<= on )\S+\)", "_", text).splitlines()

    lines = [line.split() for line in steady(printed)]
    for line in steady(shown):
        assert line.split() in lines, printed
