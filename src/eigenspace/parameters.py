"""How a message names a parameter: `header=3` in Python, and `--header 3` in the command."""

import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

# Not a context variable, as messages are also written on worker threads.
_options: Mapping[str, str] | None = None
_names = ContextVar[Mapping[str, str] | None]("names", default=None)


@contextmanager
def spelled_as_options(irregular: Mapping[str, str]) -> Iterator[None]:
    """Within it `max_rank` is `--max-rank`, unless `irregular` has another option for it."""
    global _options
    before, _options = _options, irregular
    try:
        yield
    finally:
        _options = before


@contextmanager
def renamed(names: Mapping[str, str]) -> Iterator[None]:
    """Within it, on this thread, some parameters have other names, as on Spark."""
    token = _names.set(names)
    try:
        yield
    finally:
        _names.reset(token)


def parameter(name: str) -> str:
    if _options is None:
        return (_names.get() or {}).get(name, name)
    return _options.get(name, f"--{name.replace('_', '-')}")


def argument(name: str, value: object = None) -> str:
    """A parameter as the user would pass it. In the command, a list repeats the option."""
    if _options is None:
        return f"{parameter(name)}=" + ("" if value is None else repr(value))
    if value is None or value is True:
        return parameter(name)
    if value is False:
        return parameter(name).replace("--", "--no-")
    values = value if isinstance(value, list) else [value]
    return " ".join(f"{parameter(name)} {shlex.quote(str(each))}" for each in values)


def invalid(name: str, value: object, expected: str) -> ValueError:
    subject = f"{parameter(name)!r} parameter" if _options is None else f"{parameter(name)} option"
    return ValueError(f"The {subject} must be {expected}. Got {value!r} instead.")
