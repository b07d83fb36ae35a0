"""Infers which columns of a table are not measurements, from their names and profiles.

These rules are documented in the table of columns in docs/files.md.
"""

import functools
import re
from collections.abc import Mapping, Sequence

import numpy as np

from eigenspace.backend.arrays import Floats
from eigenspace.io.profile import Profile
from eigenspace.io.reader import ANNOTATION, DATE, EMPTY, ROW_ID, TEXT, Reader

COUNTER, LABEL, AXIS = "row counter", "label", "axis"

SHORTEST_COUNTER = 10
_COUNTER_COLUMNS = 100  # beyond this, count data would be consecutive by chance too often
_FEW_LABELS = 20
_FEWEST_DATES = 6  # valid dates needed to rule out chance, whatever the column's name

# Patterns for names in lower case, with one space between words.
_PEOPLE = "subject|patient|participant|respondent"
_THINGS = (
    f"{_PEOPLE}|row|record|obs|case|serial|sample|student|customer|user|item|order|employee|"
    "person|member|client|account|household|product|invoice|ticket|phone"
)
_UNITS = r"([mcµu]?m|in|inch|inches|ft|mil|microns?|min|max|mean|avg|[mµun]?a)\b"
_BEFORE_MEASURES = "per to in of n num last this next a cpu wall run elapsed response total"
_LAST = "(^|" + "".join(rf"(?<!\b{word})" for word in _BEFORE_MEASURES.split()) + " )"
_NAMES = {
    "id": rf"(^| )([uep]?id|({_THINGS}|gene)id)$|^id (?!{_UNITS})|"
    rf"^({_PEOPLE}|seqn|mrn|unnamed \d+)$|^entrez|^index level \d",
    "key": rf"^({_THINGS}|gene|index|idx|rownames?|#|№|no|nr|num|number|nummer|n[uú]m[eé]ro)$"
    rf"|{_LAST}(key|code)$|({_THINGS}|code) ?(#|no|nr|num|number)$",
    "year": rf"{_LAST}(year|yr|jahr|ann[ée]e|a[ñn]o|anno|jaar|rok|år|vuosi|год|年|年度|yyyy)$",
    "date": rf"{_LAST}(date|datum|fecha|data|дата|日付|日期|day|month|monat|mois|mes|period|"
    r"(date)?time|timestamp|yyyymm(dd)?)$",
    "time": rf"{_LAST}((date|unix)?time|date|zeit|at|(timestamp|stamp|zeitstempel|ts|epoch|unix)"
    r"( (s|ms|us|ns|utc))?)$",
    "label": rf"{_LAST}(class(es)?|targets?|labels?|groups?|category|cluster|species|klasse|gruppe|"
    r"kategorie|classe|groupe|cible|clase|grupo|etiqueta|gruppo|klasa|grupa|класс|группа)$",
    "axis": r"\b(wave ?(length|number)s?|wellen(länge|zahl)|longueur|longitud|lambda|λ|nm|µm|cm 1|"
    r"1 cm|ppm|m z|mz|raman|shift|freq|frequency|hz|energy|k?ev|2 ?theta|time|channel)\b",
    "length": r"(^| )(length|len)$",
    "locus": r"^(gene )?(width|start|end|stop|pos|position|chr|chrom|chromosome|gc)$",
}
_CHROMOSOME = re.compile("(?i)#?(chr|chrom|chromosome|seqnames?)")


class Rules:
    """The roles of the columns of one table. In a `transposed` one, the columns are samples."""

    def __init__(self, reader: Reader, *, transposed: bool = False):
        self._reader, self._transposed = reader, transposed
        self._has_loci = transposed and any(map(_CHROMOSOME.fullmatch, reader.names or ()))
        self._kinds = functools.cache(self._kinds_of)

    def new_profile(self) -> Profile:
        return Profile(self._reader.n_columns, self._is_followed)

    def roles(
        self, profile: Profile, columns: Sequence[int], known: Mapping[int, str], counts: set[int]
    ) -> dict[int, str]:
        """The reasons to exclude some of `columns`, merged with the `known` roles of the others.

        `counts` are columns that are consecutive in each of several files.
        """
        indices, judged = np.asarray(columns, dtype=np.intp), set(columns)
        roles = {c: why for c, why in known.items() if c not in judged}
        is_odd = (profile.n_numbers[indices] == 0) | (profile.n_words[indices] > 0)
        is_odd |= np.isin(indices, list(profile.whole)) | (profile.low[indices] >= 1e8)
        for column in indices[is_odd | self._transposed].tolist():
            if role := self._role(profile, column):
                roles[column] = role
        numeric = [column for column in self._reader.typeless if column not in roles]
        is_axis = ["axis" in self._kinds(column) for column in numeric[:2] if self._transposed]
        if is_axis == [True, False] and numeric[0] in judged:
            roles[numeric.pop(0)] = AXIS
        counters = (consecutive(profile, SHORTEST_COUNTER) | counts).intersection(numeric) & judged
        if 2 * len(counters) <= len(numeric) and len(numeric) - len(counters) >= 2:  # or ranks
            counters = {c for c in counters if c == numeric[0] or profile.low[c] in (0, 1)}
            roles |= dict.fromkeys(counters, COUNTER)
        return dict(sorted(roles.items()))

    def _role(self, profile: Profile, column: int) -> str | None:
        n_numbers, n_words = profile.n_numbers[column], profile.n_words[column]
        if not n_numbers:
            return TEXT if n_words else EMPTY
        if n_words > n_numbers and not _has_stray_words(profile, column):
            return TEXT
        kinds, low, high = self._kinds(column), profile.low[column], profile.high[column]
        if "time" in kinds and any(1e8 * u <= low <= high < 5e9 * u for u in (1, 1e3, 1e6, 1e9)):
            return DATE  # Unix time, in seconds to nanoseconds
        if self._transposed and ("length" in kinds or ("locus" in kinds and self._has_loci)):
            return ANNOTATION
        if (distinct := profile.whole.get(column)) is None:
            return None
        if "id" in kinds or ("key" in kinds and _is_distinct(distinct.count, n_numbers)):
            return ROW_ID
        if "year" in kinds and 1000 <= low <= high <= 2200:
            return DATE
        is_named = bool(kinds & {"date", "year"})
        if (is_named or distinct.count >= _FEWEST_DATES) and _are_dates(distinct.sample):
            return DATE
        if "serial date" in kinds and 20_000 <= low <= high < 60_000:
            return DATE
        is_few = distinct.count <= max(_FEW_LABELS, min(n_numbers / 10, 200))
        return LABEL if "label" in kinds and is_few and distinct.count < n_numbers else None

    def _is_followed(self, profile: Profile, column: int) -> bool:
        low, high = float(profile.low[column]), float(profile.high[column])
        may_count = column < _COUNTER_COLUMNS and profile.n_numbers[column] <= high - low + 1
        may_count &= column not in profile.whole or not profile.whole[column].has_repeats
        return bool(
            may_count
            or _may_be_dates(low, high)
            or self._kinds(column) - {"axis", "length", "locus"}
        )

    def _kinds_of(self, column: int) -> set[str]:
        """What the name of a column suggests."""
        if self._reader.names is None:
            return set()
        name = self._reader.names[column]
        if name == "column_1" and not column:  # the column is unnamed
            return {"id"}
        name = re.sub(r"\bNO\b|(?<=_)NO$", "nitric oxide", name)
        words = " ".join(re.findall(r"[^\W_]+|[#№]", re.sub("(?<=[a-z])(?=[A-Z])", " ", name)))
        kinds = {kind for kind, pattern in _NAMES.items() if re.search(pattern, words.lower())}
        return kinds | {"serial date"} if words.lower() in ("date", "datum", "fecha") else kinds


def consecutive(profile: Profile, shortest: int) -> set[int]:
    """The columns whose values are consecutive integers, each occurring once."""
    return {
        column
        for column, distinct in profile.whole.items()
        if profile.high[column] - profile.low[column] + 1 == profile.n_numbers[column] >= shortest
        if distinct.is_range(profile.low[column], profile.high[column])
    }


def _has_stray_words(profile: Profile, column: int) -> bool:
    """Whether the text is only markers like `n.d.` and `<0.5`, which may outnumber the numbers."""
    words = [word for word in profile.words[column] if not re.fullmatch(r"[<>≤≥=\s\d.,]+", word)]
    numbers = {profile.low[column], profile.high[column], *profile.mixed[column].sample}
    return len(words) <= 2 < len(numbers)


def _is_distinct(n_distinct: float, n_values: int) -> bool:
    """Whether 90% are distinct. An estimated count gets a margin of three standard errors."""
    return n_distinct >= n_values * (0.9 if n_distinct < 256 else 0.7)


def _may_be_dates(low: float, high: float) -> bool:
    return any(1800 * 100**n <= low <= high < 2200 * 100**n for n in range(1, 6))


def _are_dates(values: Floats) -> bool:
    """Whether the values are dates like 202401 or 20240131, perhaps with a time of day."""
    if not _may_be_dates(values.min(), values.max()):
        return False
    units = 100.0 ** np.arange(np.log10(values.min()) // 2 - 2, -1, -1)
    fields = values[:, None] // units % 100
    least, most = np.array([[1, 1, 0, 0, 0], [12, 31, 24, 59, 60]])[:, : len(units)]
    return bool(((least <= fields) & (fields <= most)).all())
