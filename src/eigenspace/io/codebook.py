"""What the value labels and display formats of SPSS, Stata and SAS say about their variables."""

import re
from collections import Counter
from datetime import date
from typing import Any

import polars as pl

CATEGORY = "category"

_DAY = 86_400
_EPOCHS = {"SPSS": date(1582, 10, 14), "Stata": date(1960, 1, 1), "SAS": date(1960, 1, 1)}
# The start of a display format, the seconds in its unit, and its type. The first match counts.
# Times of day, and Stata's weeks, months and quarters, stay numbers.
_DATE_FORMATS: dict[str, list[tuple[str, float, Any]]] = {
    "SPSS": [
        (r"DATETIME|YMDHMS", 1, pl.Datetime),
        (r"[AEJS]?DATE|QYR|MOYR|WKYR", 1, pl.Date),
        (r"[DM]?TIME|WKDAY|MONTH", 1, None),
    ],
    "Stata": [
        (r"%-?t[cC]", 1e-3, pl.Datetime),
        (r"%-?t?d", _DAY, pl.Date),
        (r"%-?t[wmqhyb]", 1, None),
    ],
    "SAS": [
        (r"DATETIME|(DATE|MDY)AMPM|DT(DATE|MONYY|YEAR)|NLDATM|(E|B|IS)8601D[NTZ]", 1, pl.Datetime),
        (
            r"(DATE|MONYY|YYMON|JULIAN|YEAR)(\d|\.|$)|DDMMYY|MMYY|MMDDYY|YYMM|YYQ|W(EEK|ORD)DAT|"
            r"NLDATE|EURDF|(E|B|IS)8601DA",
            _DAY,
            pl.Date,
        ),
        (r"(TIME|TIMEAMPM|TOD|HHMM|MMSS)(\d|\.|$)|(E|B|IS)8601T", 1, None),
    ],
}
_NON_ANSWER = re.compile(
    r"(?i)\b(do(n.?t| not) know|refus|missing|no (answer|response)|not (applic|asked|answered)|"
    r"inapplic|prefer not|can.?t (say|choose)|(dk|n/?a|iap)$|wei(ß|ss) nicht|keine angabe)"
)
_RATING = re.compile(
    r"(?i)^\d+$|agree|satisf|likely|important|accurate|\b(strongly|very|somewhat|slightly|"
    r"moderately|extremely|not at all|never|rarely|seldom|sometimes|often|always|poor|good|"
    r"excellent|mild|moderate|severe|stimme|trifft|sehr|accord|acuerdo)\b"
)
_FEWEST_ITEMS = 3  # that share their labels, to be taken for a questionnaire's scale


class Codebook:
    """SPSS calls most variables with few values nominal, and Stata and SAS record no level of
    measurement, so categories are told from ratings mainly by their labels."""

    def __init__(self, program: str, metadata: Any):
        self._epoch = (_EPOCHS[program] - date(1970, 1, 1)).days * _DAY
        self.labels: dict[str, dict[Any, str]] = metadata.variable_value_labels
        numeric = [n for n, kind in metadata.readstat_variable_types.items() if kind != "string"]
        self.dates = {
            name: (unit, kind)
            for name in numeric
            for start, unit, kind in reversed(_DATE_FORMATS[program])
            if re.match(start, metadata.original_variable_types[name] or "")
        }
        self.categories: list[str] = []
        self.doubtful: list[str] = []  # analysed, though they may be categories
        self.non_answers: dict[str, dict[str, str]] = {}  # that are not declared missing
        answers = {name: self._answers(name, metadata) for name in numeric}
        scales = Counter(frozenset(own.items()) for own in answers.values())
        for name, own in answers.items():
            level = metadata.variable_measure.get(name)
            if level == "ordinal" or name in self.dates or _is_rating(own):
                continue
            is_item = scales[frozenset(own.items())] >= _FEWEST_ITEMS
            if len(own) < 2:
                self.doubtful += [name] * (level == "nominal")
            elif is_item or _are_anchors(own) or (level == "scale" and len(own) > 2):
                self.doubtful.append(name)
            else:
                self.categories.append(name)

    def shown(self, cells: pl.Series) -> pl.Series:
        """A column as its program displays it: dates as dates, and codes by their labels."""
        name, cells = cells.name, cells.alias("")  # Polars reads some names as regexes
        unit, kind = self.dates.get(name, (1, None))
        if kind is not None:
            milliseconds = (cells.cast(pl.Float64) * (1000 * unit) + 1000 * self._epoch).round()
            moments = milliseconds.cast(pl.Int64, strict=False).cast(pl.Datetime("ms"))
            return (moments.dt.date() if kind == pl.Date else moments).alias(name)
        labels = self.labels.get(name, {})
        if cells.dtype != pl.String:
            cells = cells.cast(pl.String).str.strip_suffix(".0")
            labels = {_text(code): label for code, label in labels.items()}
        return cells.replace({"": None, **labels}).alias(name)

    def _answers(self, name: str, metadata: Any) -> dict[float, str]:
        """The labelled codes that stand for answers. Stata's missing codes are letters."""
        answers, missing = {}, metadata.missing_ranges.get(name, ())
        for code, label in self.labels.get(name, {}).items():
            if isinstance(code, str) or any(own["lo"] <= code <= own["hi"] for own in missing):
                continue
            if _NON_ANSWER.search(label):
                self.non_answers.setdefault(name, {})[_text(code)] = label
            else:
                answers[code] = label
        return answers


def _is_rating(answers: dict[float, str]) -> bool:
    n_matches = sum(bool(_RATING.search(label)) for label in answers.values())
    return n_matches >= max(2, len(answers) / 3)


def _are_anchors(answers: dict[float, str]) -> bool:
    """Whether only the ends of a range have labels, and perhaps its middle."""
    return len(answers) <= 3 and max(answers) - min(answers) >= 2 * (len(answers) - 1)


def _text(code: object) -> str:
    return str(code).removesuffix(".0")
