"""The code in the README, the manual, the docstrings and the examples runs."""

import doctest
import importlib
import pkgutil
import re
import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import compatimpute

ROOT = Path(__file__).parents[1]
PYTHON_BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SCRIPTS = sorted(ROOT.glob("docs/examples/*.py"))


def compile_python_blocks(page):
    """Return each block compiled with the page's line numbers, for tracebacks."""
    text = page.read_text(encoding="utf-8")
    return [
        compile("\n" * text.count("\n", 0, block.start(1)) + block[1], page, "exec")
        for block in PYTHON_BLOCK.finditer(text)
    ]


def collect_doctests():
    names = [found.name for found in pkgutil.walk_packages(compatimpute.__path__, "compatimpute.")]
    finder = doctest.DocTestFinder()
    found = [test for name in names for test in finder.find(importlib.import_module(name))]
    return [test for test in found if test.examples]


def get_name(item):
    return item.name


@pytest.fixture(autouse=True)
def temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    yield
    plt.close("all")


@pytest.mark.parametrize(
    "page", [page for page in PAGES if compile_python_blocks(page)], ids=get_name
)
def test_page_code_blocks_run_in_order(page):
    namespace = {"__name__": "__main__"}
    for block in compile_python_blocks(page):
        exec(block, namespace)


@pytest.mark.parametrize("example", collect_doctests(), ids=get_name)
def test_doctest_passes(example):
    assert not doctest.DocTestRunner(verbose=False).run(example).failed


@pytest.mark.parametrize("script", SCRIPTS, ids=get_name)
def test_example_script_prints_finite_results(script, capsys):
    runpy.run_path(str(script), run_name="__main__")
    printed = capsys.readouterr().out
    assert re.search(r"\d\.\d", printed)
    assert not re.search(r"\b(nan|inf)\b", printed, re.IGNORECASE)


def test_api_reference_lists_every_public_name():
    page = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    listed = re.findall(r"^\.\. auto\w+:: (?:\w+\.)*(\w+)", page, re.MULTILINE)
    assert set(compatimpute.__all__) <= set(listed)
