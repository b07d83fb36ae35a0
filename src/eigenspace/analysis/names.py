"""Names from the data, made safe and short enough to display."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from eigenspace.sources.read_options import CONTROLS

LONGEST = 1000  # characters of a name that is shown whole


def plain(name: str, most: int = 60) -> str:
    """Make a name safe to display: one line, no control characters, shortened in the middle."""
    if len(name) > most:
        name = f"{name[: most // 2]}…{name[1 - most // 2 :]}"
    if name.isprintable():
        return name
    return re.sub(f"{CONTROLS}|[\ud800-\udfff\ufffe\uffff]", "\ufffd", re.sub("[\t\n]", " ", name))


def abbreviated(names: Sequence[str], most: int = 60) -> list[str]:
    """`plain` names that stay distinct: those that would be equal keep the part that differs."""
    shorts = [plain(name, most) for name in names]
    if max(map(len, names), default=0) <= most:
        return shorts
    alike: dict[str, set[str]] = defaultdict(set)
    for name, short in zip(names, shorts, strict=True):
        alike[short].add(name)
    found: dict[str, str] = {}
    for short, group in alike.items():
        own = sorted(group)
        found.update(zip(own, _differences(own, most) if own[1:] else [short], strict=True))
    counts = Counter(found.values())
    for number, name in enumerate(dict.fromkeys(names), 1):
        if counts[found[name]] > 1:
            found[name] += f" ({number})"
    return [found[name] for name in names]


def whole_names(names: Sequence[str], *shortenings: Sequence[str]) -> dict[str, str]:
    """The name that each of its shortened forms stands for."""
    pairs = (pair for shorts in shortenings for pair in zip(shorts, names, strict=True))
    return {short: plain(name, LONGEST) for short, name in pairs if short != name}


def _common_words(names: list[str]) -> str:
    """The start that all names share, without a last word that goes on differently."""
    first, last = min(names), max(names)
    length = next((i for i, letter in enumerate(first) if letter != last[i]), len(first))
    return re.sub(r"[^\W_]{1,12}$", "", first[:length])


def _differences(names: list[str], most: int) -> list[str]:
    """Each name's own words, after as much of the common start as fits."""
    start = _common_words(names)
    rests = [name[len(start) :] for name in names]
    end = _common_words([rest[::-1] for rest in rests])
    middles = [rest[: len(rest) - len(end)].strip() for rest in rests]
    if not (start or end):
        return [plain(name, most) for name in names]
    middles = abbreviated(middles, max(most - 2, 8))
    room = min(max(most - 2 - max(map(len, middles)), 0), most // 2)
    head = plain(start, len(start))
    head = head if len(head) <= room else re.sub(r"\s+\S*$", "", head[: room + 1])[:room] + "…"
    return [head + middle + "…" * bool(end) for middle in middles]
