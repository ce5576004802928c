"""The code in README.md and docs/ runs.

The `python` and `pycon` blocks of a page run in order in one namespace, in an empty folder. A block
with `>>>` lines is a doctest. Nothing is imported for them. Tiny models stand in for the
published ones.
"""

import doctest
import re
import sys
import textwrap
import types
from pathlib import Path

import pytest

from tests.published.support import offline_hub

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
STAND_INS = {
    "HuggingFaceTB/SmolLM2-135M-Instruct": "llama",
    "distilbert/distilgpt2": "gpt2",
    "distilbert/distilbert-base-uncased": "tasks/distilbert/default",
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english": "tasks/distilbert/classification",
}
BLOCK = re.compile(r"^( *)```(?:python|pycon|py)\b.*\n((?:.*\n)*?)\1```", re.MULTILINE)


def run_page(page, namespace):
    text = page.read_text("utf-8")
    for block in BLOCK.finditer(text):
        code, line = textwrap.dedent(block[2]), text.count("\n", 0, block.start(2))
        if re.search("^>>>", code, re.MULTILINE):
            run_doctest(code, namespace, page, line)
        else:
            # Padding keeps the page's line numbers, for tracebacks and for AutoGraph.
            exec(compile("\n" * line + code, str(page), "exec"), namespace)


def run_doctest(code, namespace, page, line):
    test = doctest.DocTestParser().get_doctest(code, {}, page.name, str(page), line)
    test.globs = namespace  # The parser would copy it.
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    report = []
    failed = runner.run(test, out=report.append, clear_globs=False).failed
    assert not failed, "".join(report)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_page(page, tmp_path, monkeypatch):
    module = types.ModuleType("docs_page")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    monkeypatch.chdir(tmp_path)
    if "from_pretrained(" in page.read_text("utf-8"):
        offline_hub(monkeypatch, tmp_path / "hub", STAND_INS)
    run_page(page, vars(module))


def test_blocks_share_names_and_other_languages_are_skipped(tmp_path):
    page, namespace = tmp_path / "page.md", {}
    page.write_text(
        "```python\nx = 1\n```\n\n```sh\nmake\n```\n\n```python\n>>> y = x + 1\n>>> y\n2\n```\n\n"
        "1. In a list:\n   ```python\n   z = y + 1\n   ```\n"
    )
    run_page(page, namespace)
    assert namespace["z"] == 3


@pytest.mark.parametrize("code", ["assert 1 == 2", ">>> 1\n2"])
def test_a_wrong_block_fails(code, tmp_path):
    page = tmp_path / "page.md"
    page.write_text(f"```python\n{code}\n```\n")
    with pytest.raises(AssertionError):
        run_page(page, {})
