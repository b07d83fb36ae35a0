"""The command, run inside the test's own process, and files for it."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
from typer.testing import CliRunner

from eigenspace.backend.arrays import to_host
from eigenspace.cli import app

WINE = Path(__file__).parents[1] / "examples" / "wine.csv"
FAULTS = Path(__file__).parent / "faults"


def invoke(*arguments, input=None):
    return CliRunner().invoke(app, list(map(str, arguments)), input, catch_exceptions=False)


def run(*arguments, input=None):
    result = invoke(*arguments, input=input)
    assert result.exit_code == 0, result.stderr
    return result


def facts(*arguments, input=None):
    return json.loads(run(*arguments, "--json", input=input).stdout)


def refusal(*arguments, input=None):
    """The one line with which the command gives up."""
    result = invoke(*arguments, input=input)
    assert result.exit_code == 1, result.output
    *_, last = result.stderr.splitlines()
    assert last.startswith("Error: ")
    return last


def advised(message, option):
    """The arguments that a message gives for an option, as a user would copy them."""
    arguments = re.findall(rf"{option} (?:'[^']*'|\S+)", message)
    assert arguments, message
    return shlex.split(" ".join(arguments))


def cells(source):
    """All numbers of a source from `read`."""
    return np.vstack([to_host(block.values) for block in source.blocks()])


def saved(path, content):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path
