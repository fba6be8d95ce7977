"""The `python` blocks of the README and the docs run.

The blocks of a page share a namespace. `<!-- not run -->` on the line before a block skips it.
"""

import re
import sys
import textwrap
import types
from unittest import mock

import jax
import pytest

import shardwright as sw
from shardwright.ops.registry import rules
from shardwright.rewrite.registry import registry
from support.observe import ROOT

BLOCK = re.compile(
    r"(?P<skip><!-- not run\b.*-->\s*)?^(?P<indent> *)```python\n(?P<code>(?s:.*?))^(?P=indent)```",
    re.MULTILINE,
)


def blocks(text):
    """Each is padded with empty lines, so that a traceback points into the page."""
    return [
        "\n" * text.count("\n", 0, found.start("code")) + textwrap.dedent(found["code"])
        for found in BLOCK.finditer(text)
        if not found["skip"]
    ]


def read(page):
    return page.read_text(encoding="utf-8")


PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(read(p))], ids=lambda p: p.name)
@pytest.mark.slow
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    known = registry()
    for table in ("patterns", "passes", "verifiers"):  # a page may register its own
        monkeypatch.setattr(known, table, dict(getattr(known, table)))
    module = types.ModuleType("page")
    monkeypatch.setitem(sys.modules, "page", module)
    try:
        # These restore the mesh and the rules, should the page set any.
        with jax.set_mesh(None), mock.patch.dict(rules()):
            for code in blocks(read(page)):
                exec(compile(code, str(page), "exec"), vars(module))
    finally:
        sw.disable()
        sw.set_strict(None)


def anchors(page):
    """As GitHub makes them of the headings."""
    headings = re.findall(r"(?m)^#+ (.*)", re.sub(r"(?s)```.*?```", "", read(page)))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "page",
    [*PAGES, ROOT / "CHANGELOG.md", *sorted((ROOT / "docs/results").glob("*.md"))],
    ids=lambda page: page.name,
)
def test_the_links_lead_somewhere(page):
    def leads_somewhere(file, anchor):
        target = page.parent / file if file else page
        return target.exists() and (not anchor or anchor in anchors(target))

    prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", read(page))
    links = re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)", prose)
    assert [link for link in links if not leads_somewhere(*link)] == []


def test_blocks_are_found_and_skipped():
    text = "```python\na\n```\n<!-- not run -->\n```python\nb\n```\n- c\n  ```python\n  d\n  ```\n"
    assert blocks(text) == ["\na\n", "\n" * 9 + "d\n"]
