"""The command-line entry point.

Commands import NumPy and the rest inside their functions, so that `--help` is fast.
"""

import atexit
import gc
import io
import sys
from typing import Annotated

import typer

from eigenspace.cli.calibrate import calibrate
from eigenspace.cli.console import reporting_errors
from eigenspace.cli.export import export
from eigenspace.cli.fit import fit
from eigenspace.cli.merge import merge
from eigenspace.cli.monitor import monitor
from eigenspace.cli.reconstruct import reconstruct
from eigenspace.cli.show import show
from eigenspace.cli.transform import transform
from eigenspace.cli.update import update

app = typer.Typer(
    help="Principal component analysis of files of any size.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (fit, transform, reconstruct, show, update, merge, calibrate, monitor, export):
    app.command()(reporting_errors(command))


def _print_version(wanted: bool) -> None:
    if wanted:
        from eigenspace import __version__

        print("eigenspace", __version__)
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """The options before the name of a command."""


def main() -> None:
    # Garbage collection over the libraries' objects would take a fifth of a small fit's time.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # the terminal may not encode every name
    app(prog_name="eigenspace")
