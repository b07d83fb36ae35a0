"""How the report writes numbers, lists and names in a sentence."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from eigenspace.analysis.names import plain

NAME = re.compile("\u2068(.*?)\u2069")  # Unicode's isolates, which `plain` keeps out of names
MOST_LISTED = 6


class Finding(NamedTuple):
    topic: str
    marked: str  # names from the data are wrapped in Unicode isolates (see `NAME`)

    @property
    def text(self) -> str:
        return NAME.sub(r"\1", self.marked)

    def __repr__(self) -> str:
        return f"{self.topic}: {self.text}"


def joined(found: Mapping[str, Iterable[str]]) -> list[Finding]:
    """A finding for each topic that has a sentence."""
    texts = {topic: " ".join(filter(None, sentences)) for topic, sentences in found.items()}
    return [Finding(topic, text) for topic, text in texts.items() if text]


def named(name: str) -> str:
    return f"\u2068{plain(name, 70)}\u2069"  # `abbreviated` may add a number to its 60 characters


def signed(value: float, style: str = ".2f") -> str:
    return format(value, re.sub(r"^\+?", r"\g<0>z", style, count=1)).replace("-", "−")


def percent(fraction: float) -> str:
    """Format as a percentage, without rounding to exactly 0% or 100%."""
    if 0 < fraction < 0.0005 or 0.9995 <= fraction < 1 - 1e-12:
        return "under 0.1%" if fraction < 0.5 else "over 99.9%"
    return f"{fraction:.1%}".replace("100.0", "100")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def the_first(count: int) -> str:
    return "the first component" if count == 1 else f"the first {count:,} components"


def listed(items: Sequence[str], total: int | None = None) -> str:
    items = list(items[:MOST_LISTED]) if total else list(items)
    if total and total > len(items):
        items.append(f"{total - len(items):,} more")
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))
