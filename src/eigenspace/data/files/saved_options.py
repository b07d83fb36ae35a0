"""The options for reading that a model keeps, and how they apply to later files."""

from collections.abc import Sequence

from eigenspace.data.files.options import SAVED, ReadOptions
from eigenspace.data.files.reader import Reader
from eigenspace.data.files.selection import Finder


def options_to_save(options: ReadOptions, reader: Reader) -> ReadOptions:
    """With columns by name. The model's own names stand for the choice among variables."""
    saved = {name: getattr(options, name) for name in SAVED}
    if not options.transpose:
        saved |= {"include": (), "exclude": ()}
    if any(saved[name] for name in ("weights", "label", "include", "exclude")):
        finder = Finder(reader)
        for name in ("label", "include", "exclude"):
            saved[name] = finder.names_of(finder.find(saved[name]))
        saved["weights"] = options.weights and reader.column_name(finder.find_one(options.weights))
    return ReadOptions(**saved)


def merged_options(
    given: ReadOptions,
    saved: ReadOptions,
    reader: Reader,
    names: Sequence[str] | None,
    n_columns: int,
) -> tuple[ReadOptions, list[str]]:
    """The options for a later file of a model with these columns, and notes on them."""
    if not any(saved):
        return given, []
    own = set(map(reader.column_name, range(reader.n_columns)))
    if names is None or reader.names is None:  # a square matrix is read as the first one was
        is_upright = reader.n_columns == n_columns != reader.n_rows
    else:
        is_upright = own.issuperset(names)
    if saved.transpose and (given.transpose is False or (is_upright and not given.transpose)):
        saved = saved._replace(transpose=False, label=(), include=(), exclude=())
    if is_upright and reader.names is None:  # it has just the model's columns
        own = set()
    present = {
        option: [name for name in getattr(saved, option) if name in own or f"{name}[0]" in own]
        for option in ("label", "include", "exclude")
    }
    notes = []
    if saved.weights and given.weights is None and saved.weights not in own:
        notes.append(f"{reader.name} has no column {saved.weights!r}, so each row counts once.")
        saved = saved._replace(weights=None)
    return given.with_saved(saved._replace(**present)), notes  # type: ignore[arg-type]
