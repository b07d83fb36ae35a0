"""What the page's technical terms mean. A page gives each where it first uses it."""

from typing import NamedTuple


class Term(NamedTuple):
    name: str
    meaning: str


COMPONENT = Term(
    "A component",
    "is a weighted sum of the columns along which the rows vary most. PC1 is the first, and a "
    "row's score is its value of that sum.",
)
COMPONENTS = {
    "PC": COMPONENT,
    "RC": Term(
        "A component",
        "is a weighted sum of the columns. These are rotated so that each follows few columns. RC1 "
        "is the largest, and a row's score is its value of that sum.",
    ),
    "SPC": Term(
        "A component",
        "is a direction along which the rows vary much. These are sparse: each uses few columns. "
        "SPC1 is the first, and a row's score is its place along it.",
    ),
}
KERNEL_COMPONENT = Term(
    "A component",
    "is a curved direction along which the rows vary most. PC1 is the first, and a row's score is "
    "its place along it.",
)
R = Term("r", "is a correlation: 1 if two things rise together, −1 if one falls, 0 if unrelated.")
INFORMATION_RATIO = Term(
    "The information ratio",
    "is how much of the covariance matrix the first components rebuild, where 1 is all of it.",
)
LOADING = Term(
    "A loading",
    "is how far a column moves, after any scaling, when the score rises by one standard deviation.",
)
T2 = Term("T²", "is how far a row lies from the centre along the components: an extreme pattern.")
SPE = Term(
    "SPE",
    "(squared prediction error) is how much of a row the components miss: a broken pattern.",
)
