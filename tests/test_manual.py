"""The examples in the manual run, and say what it says they do."""

import doctest
import re
import runpy
import shutil
from pathlib import Path

import pytest

import eigenspace

ROOT = Path(__file__).parents[1]
# Spark's and PyTorch's examples run among the tests that have those libraries.
PAGES = [
    page.relative_to(ROOT).as_posix()
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if "```python" in page.read_text("utf-8") and page.stem not in ("spark", "gpu")
]


@pytest.mark.parametrize("page", PAGES)
def test_python_examples(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    examples = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    assert examples
    exec("\n".join(examples), {})


@pytest.mark.parametrize("name", ["PCA", "IncrementalPCA"])
def test_docstring_examples(name):
    estimator = getattr(eigenspace, name)
    test = doctest.DocTestParser().get_doctest(estimator.__doc__, {name: estimator}, name, None, 0)
    result = doctest.DocTestRunner().run(test)
    assert result.attempted
    assert not result.failed


def test_the_drifting_stream_prints_what_the_manual_shows(capsys):
    runpy.run_path(ROOT / "examples" / "drifting_stream.py")
    assert capsys.readouterr().out in (ROOT / "docs" / "streams.md").read_text("utf-8")


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
