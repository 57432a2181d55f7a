"""The benchmark's rewriting of its own page."""

import runpy
from pathlib import Path
from xml.etree import ElementTree

import page
from harness import Comparison, format_table


def test_an_area_replaces_its_own_table_and_the_chart_follows(tmp_path):
    copy = tmp_path / "page.md"
    copy.write_text(
        "## One\n<!-- a -->\nold\n<!-- end -->\nProse.\n<!-- b -->\nkept\n<!-- end -->\n"
    )
    rows = [
        Comparison("quick", "ms", 1, "`tee` & co, tuned", 30),
        Comparison("slow", "ms", 4, "`tee` & co", 1),
        Comparison("flat", "ms", 1, "*a floor*", 1),
    ]
    for _ in range(2):
        page.update({"a": format_table(rows)}, copy)
    text = copy.read_text()
    assert [text.count(word) for word in ("old", "quick", "Prose", "kept")] == [0, 1, 1, 1]
    assert page.ratios_in(text) == {"One": {"tee & co": [30, 0.25]}}
    assert "tee & co" in ElementTree.parse(copy.with_suffix(".svg")).getroot().itertext()


def test_the_page_has_a_place_for_every_area_and_a_chart_of_its_tables():
    areas = runpy.run_path(str(Path(page.__file__).with_name("__main__.py")))["AREAS"]
    text = page.PAGE.read_text()
    assert [name for name in ["machine", *areas] if f"<!-- {name} -->" not in text] == []
    assert page.PAGE.with_suffix(".svg").read_text() == page.chart.draw(page.ratios_in(text))
