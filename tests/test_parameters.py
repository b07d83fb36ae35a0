"""Each entry point names a parameter in its own way, and the advice works as it is written."""

import re

import pytest
from command import refusal, run

from eigenspace import PCA, read

ROWS = "".join(f"{i * 7 % 11}.5,{i * i % 13}.25,{i * 5 % 7}.1\n" for i in range(30))


@pytest.fixture
def table(tmp_path):
    path = tmp_path / "table.csv"
    path.write_text(f"a,b,c\n{ROWS}1.5,no --data,2.5\n")
    return path


def test_python_names_keywords(table):
    with pytest.raises(ValueError, match=re.escape("Pass na=['no --data'] for")) as caught:
        PCA(missing="drop").fit(read(table))
    assert "--na" not in str(caught.value)
    assert PCA(missing="drop").fit(read(table, na=["no --data"])).n_samples_ == 30


def test_the_command_names_options(table):
    assert "Pass --na 'no --data' for" in refusal("fit", table)
    run("fit", table, "--na", "no --data")
    with pytest.raises(ValueError, match=r"^header must be a line number"):
        read(table, header=-1)


def test_the_users_text_is_not_respelled(tmp_path):
    assert "n_components.csv" in refusal("fit", tmp_path / "n_components.csv")
