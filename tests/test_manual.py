"""The examples in the manual run, and say what it says they do."""

import doctest
import re
import runpy
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import typer
from command import run
from PIL import Image

import eigenspace
from eigenspace.cli import app

ROOT = Path(__file__).parents[1]
ESTIMATORS = [name for name in eigenspace.__all__ if name.endswith(("PCA", "SVD"))]
TEXTS = {
    page.relative_to(ROOT).as_posix(): page.read_text("utf-8")
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}


def blocks(page, language):
    return "".join(re.findall(f"```{language}\n(.*?)```", TEXTS[page], re.DOTALL))


def pages_with(language):
    """Spark's and PyTorch's examples run among the tests that have those libraries."""
    return [p for p in TEXTS if blocks(p, language) and Path(p).stem not in ("spark", "gpu")]


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", pages_with("python"))
def test_python_examples(page, capsys):
    """A block of text right after one of them is what it prints."""
    exec(blocks(page, "python"), {})
    printed = capsys.readouterr().out
    for shown in re.findall(r"```\n\n```text\n(.*?)```", TEXTS[page], re.DOTALL):
        assert shown in printed


@pytest.mark.parametrize("name", [*ESTIMATORS, "rolling_pca", "read"])
def test_docstring_examples(name):
    estimator = getattr(eigenspace, name)
    test = doctest.DocTestParser().get_doctest(estimator.__doc__, {name: estimator}, name, None, 0)
    result = doctest.DocTestRunner().run(test)
    assert result.attempted
    assert not result.failed


@pytest.mark.parametrize("page", pages_with("console"))
def test_console_examples(page, capsys):
    """In order, as a reader would type them. `...` in the shown output stands for anything."""
    make_the_readers_files()
    for line, shown in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", blocks(page, "console"), re.M):
        sender, _, receiver = line.rpartition(" | ")
        program, *arguments = shlex.split(receiver, comments=True)
        if program == "eigenspace":
            piped = Path(sender.split()[-1]).read_text() if sender else None
            printed = run(*arguments, input=piped).stdout
        elif program == "python" and arguments[0].startswith("examples/"):
            runpy.run_path(arguments[0], run_name="__main__")
            printed = capsys.readouterr().out
        else:
            assert program in ("make", "pip", "python"), f"{line} is not run by this test"
            continue
        assert not shown or is_shown(shown, printed), f"{line} prints\n{printed}"


def test_the_options_are_those_of_the_command():
    commands = typer.main.get_command(app).commands
    pairs = [[*p.opts, *p.secondary_opts] for command in commands.values() for p in command.params]
    options = [names for names in pairs if names[0].startswith("-")]
    text = "".join(TEXTS[page] for page in TEXTS if Path(page).stem not in ("spark", "benchmarks"))
    text = re.sub(r"(python -m|pip install|plink2) [^`\n]*|^.*benchmarks.*$", "", text, flags=re.M)
    mentioned = set(re.findall(r"(?<![\w-])--[a-z][\w-]*", text)) - {"--help"}
    assert not mentioned.difference(*options)
    assert not [names for names in options if mentioned.isdisjoint(names)]


@pytest.mark.parametrize("name", ESTIMATORS)
def test_every_argument_is_mentioned(name):
    words = set(re.findall(r"\w+", "".join(TEXTS.values())))
    assert set(getattr(eigenspace, name)().get_params()) <= words


def test_links_lead_somewhere():
    for page, text in TEXTS.items():
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            target = (ROOT / page).parent / (file or Path(page).name)
            assert target.exists(), f"{page} links to {file}"
            assert not anchor or anchor in anchors(target), f"{page} links to {file}#{anchor}"


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8").lower(), re.M)
    return [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


def is_shown(shown, printed):
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    return doctest.OutputChecker().check_output(shown, printed, flags)


def make_the_readers_files():
    """Those that the examples name, and that a reader would bring."""
    rng = np.random.default_rng(0)
    mixing, header = rng.standard_normal((2, 6)), ",".join("abcdef")
    for name in ("monday", "today", "past", "normal", "north", "south"):
        rows = rng.standard_normal((200, 2)) @ mixing + 0.1 * rng.standard_normal((200, 6))
        np.savetxt(f"{name}.csv", rows, delimiter=",", header=header, comments="")
    for name in ("north", "south"):
        run("fit", f"{name}.csv", "-o", f"{name}.npz")
    Path("faces").mkdir()
    for number, pixels in enumerate(rng.integers(0, 256, (60, 8, 8), dtype=np.uint8)):
        Image.fromarray(pixels).save(f"faces/{number}.png")
