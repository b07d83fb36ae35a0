"""How many components each selection rule keeps, and which rule to recommend."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
from scipy import special

from eigenspace.backend.arrays import Floats
from eigenspace.eigen.lanczos import StalledError
from eigenspace.models.linear import LinearModel
from eigenspace.pca.lanczos import LanczosSpectrum
from eigenspace.pca.rank import count_explaining, leading_values, most_likely, supported_count
from eigenspace.pca.rules import THRESHOLDS, WHOLE, Scree, chance_values, count_above
from eigenspace.pca.spectrum import Spectrum

FRACTION = 0.9  # of the variance, for the cumulative-variance rule
_EIGENVALUES = 30  # computed when the full spectrum would be too expensive
_LANCZOS_EIGENVALUES = 12  # the same for the Lanczos solver, which needs passes over the rows
_ROUGHLY_WHITE = 1.25  # how far the largest eigenvalue of noise may exceed that of white noise

_MEANINGS = {
    "parallel": ("Parallel analysis", "more variance than unrelated columns reach by chance"),
    "gavish-donoho": ("Gavish–Donoho", "more signal than noise, if all columns are equally noisy"),
    "kaiser": ("Kaiser", "more variance than an average column"),
    "mle": ("Minka's evidence", "the most probable rank, if all columns are equally noisy"),
    str(FRACTION): (
        f"{FRACTION:.0%} of the variance",
        f"the fewest that explain over {FRACTION:.0%}",
    ),
}


class Opinion(NamedTuple):
    rule: str  # as `-k` takes it
    title: str
    meaning: str
    n_components: int
    at_least: bool  # every eigenvalue that was computed passed, so there may be more
    thresholds: Floats | None  # one for each of `Advice.values`, if the rule has any


class Advice(NamedTuple):
    values: Floats  # the leading eigenvalues, or all
    opinions: tuple[Opinion, ...]
    recommended: Opinion
    reason: str

    @property
    def only_noise(self) -> bool:
        return not self.recommended.n_components

    def __str__(self) -> str:
        lines = (f"{each.title}: {_amount(each)} ({each.meaning})" for each in self.opinions)
        return "\n".join([*lines, self.reason])


def advise(model: LinearModel, values: Floats | None = None) -> Advice:
    """Apply the rules to `values`: the leading eigenvalues or all, by default the model's own."""
    scree = Scree.of(model.standardizer, model, model.precision)
    values = eigenvalues(model) if values is None else np.maximum(values[: scree.size], 0)
    opinions = {rule: _by_threshold(rule, scree, values) for rule in THRESHOLDS}
    if len(values) == model.n_columns > 1 and len(values) <= WHOLE:
        positive = int(np.count_nonzero(values > scree.rounding))
        opinions["mle"] = _opinion(
            "mle", positive if positive < len(values) else most_likely(values, model.sample_size)
        )
    for rule, opinion in opinions.items():
        count = supported_count(opinion.n_components, rule, scree, model.imputation)
        if count < opinion.n_components:
            opinions[rule] = opinion._replace(n_components=count, at_least=False)
    if len(values):
        total = float(scree.variances.sum())
        count = count_explaining(FRACTION, total, lambda _: values, len(values))
        opinions[str(FRACTION)] = _opinion(
            str(FRACTION), count, values[:count].sum() < FRACTION * total
        )
    best, reason = _recommend(model, opinions, scree, values)
    reason += " Imputed values do not count as evidence." * bool(model.imputation)
    return Advice(values, tuple(opinions.values()), best, reason)


def eigenvalues(model: LinearModel, spectrum: Spectrum | None = None) -> Floats:
    """The model's eigenvalues, plus any more that the `spectrum` of its fit gives cheaply."""
    size = Scree.of(model.standardizer, model, model.precision).size
    held = model.known_variances[:size]
    if not model.dropped_variance:
        return np.pad(held, (0, size - len(held)))
    wanted = (
        _LANCZOS_EIGENVALUES
        if isinstance(spectrum, LanczosSpectrum)
        else size
        if size <= WHOLE
        else _EIGENVALUES
    )
    if spectrum is not None and len(held) < min(wanted, size):
        with suppress(StalledError), np.errstate(all="ignore"):
            return leading_values(spectrum, min(wanted, size), size)
    return held


def _by_threshold(rule: str, scree: Scree, values: Floats) -> Opinion:
    thresholds = THRESHOLDS[rule](scree, values) if len(values) else values
    count = count_above(values, thresholds)
    return _opinion(rule, count, len(values) == count < scree.size, thresholds)


def _opinion(
    rule: str, count: int, at_least: bool = False, thresholds: Floats | None = None
) -> Opinion:
    return Opinion(rule, *_MEANINGS[rule], count, bool(at_least), thresholds)


def _recommend(
    model: LinearModel, opinions: dict[str, Opinion], scree: Scree, values: Floats
) -> tuple[Opinion, str]:
    """Horn's parallel analysis assumes least, but can miss weak components behind strong ones."""
    horn, optimal = opinions["parallel"], opinions["gavish-donoho"]
    if horn.at_least:
        return horn, (
            f"Keep {_amount(horn)}: all that were computed have more variance than unrelated "
            "columns reach by chance. Fit more components to find where that ends."
        )
    if scree.size <= 1 and not horn.n_components:
        return horn, "There is no second direction to compare with, so no rule can tell noise."
    if not horn.n_components:
        return horn, (
            "No component stands out from noise: unrelated columns of these variances would give "
            "as large a first one by chance."
        )
    further = model.components[horn.n_components : optimal.n_components]
    is_more = optimal.n_components > horn.n_components
    best = optimal if is_more else horn
    if _leaves_nothing(best, scree, values):
        return best, f"Keep {_amount(best)}: no variance is left for another."
    if optimal.n_components == horn.n_components:
        return horn, (
            f"Keep {_amount(horn)}: parallel analysis and the Gavish–Donoho rule agree that no "
            "further one stands out from noise."
        )
    if not is_more and scree.size <= 2 * horn.n_components + 1:
        why = "but it needs most components to be noise, and there are too few for that"
    elif not is_more:
        why = "as it also drops components that are real but too noisy to help rebuild the rows"
    elif not _leaves_white_noise(optimal, scree, values):
        why = "but it takes all columns to be equally noisy, and these do not look so"
    elif _any_is_one_column(further, len(scree.variances)):
        why = "but it counts a column that is merely large, by its units or a few wild values"
    else:
        return optimal, (
            f"Keep {_amount(optimal)}, as the Gavish–Donoho rule says: the rest looks like noise "
            f"of one size in every direction. Parallel analysis finds {_amount(horn)}, but strong "
            "components can hide weak ones from it."
        )
    return horn, (
        f"Keep {_amount(horn)}, as parallel analysis says: the next has no more variance than "
        f"unrelated columns reach by chance. The Gavish–Donoho rule keeps {_amount(optimal)}, "
        f"{why}."
    )


def _any_is_one_column(directions: Floats, n_varying: int) -> bool:
    """Whether one column contributes most of a direction, and more than chance would explain."""
    by_chance = special.betaincinv(0.5, (n_varying - 1) / 2, 1 - 0.01 / n_varying)
    return bool(np.abs(directions).max(initial=0) ** 2 > max(0.5, by_chance))


def _leaves_nothing(opinion: Opinion, scree: Scree, values: Floats) -> bool:
    count = opinion.n_components
    return count == scree.size or (count < len(values) and bool(values[count] <= scree.rounding))


def _leaves_white_noise(opinion: Opinion, scree: Scree, values: Floats) -> bool:
    count = opinion.n_components
    if count >= len(values):
        return False
    width, left = len(scree.variances) - count, scree.variances.sum() - values[:count].sum()
    if len(values) == scree.size:  # summing directly avoids cancellation
        left = values[count:].sum()
    white = chance_values(np.ones(width), scree.freedom - count)[0] * left / width
    return bool(width > count and values[count] <= _ROUGHLY_WHITE * white)


def _amount(opinion: Opinion) -> str:
    count = opinion.n_components
    return f"at least {count:,}" if opinion.at_least else f"{count:,}" if count else "none"
