"""The report's findings as sentences. Each is computed from all rows, not from a sample."""

from collections.abc import Iterator

import numpy as np

from eigenspace.analysis.analysis import Analysis
from eigenspace.analysis.columns import dominant_column
from eigenspace.analysis.names import abbreviated, plain
from eigenspace.analysis.supplements import Supplement
from eigenspace.analysis.tables import Tables
from eigenspace.backend.arrays import Floats
from eigenspace.models.factors import FactorModel
from eigenspace.parameters import argument
from eigenspace.report.charts import component_title
from eigenspace.report.curves import Abscissa, is_dominated_from_outside
from eigenspace.report.fields import point_name
from eigenspace.report.genome import Genome
from eigenspace.report.loadings import Loadings
from eigenspace.report.masking import masking_sentences
from eigenspace.report.words import (
    MOST_LISTED,
    Finding,
    counted,
    joined,
    listed,
    named,
    percent,
    signed,
    the_first,
)
from eigenspace.robust.masking import Masking

_MOST_COMPONENTS, _MOST_DRIVERS, _MOST_ROWS = 4, 5, 3
_NOTABLE_ETA2, _NOTABLE_CORRELATION = 0.2, 0.45
_POOR_KMO = 0.45  # unrelated columns, and any two, have 0.5
_DOMINANT_ROW, _DOMINANT_REGION = 0.3, 0.15


def findings(analysis: Analysis, tables: Tables, masking: Masking | None) -> list[Finding]:
    found = {"The data": _data(analysis), "How many": _how_many(analysis)}
    is_arbitrary = not analysis.n_meaningful and not _is_swamped(analysis)
    for i in range(0 if is_arbitrary else _n_described(analysis)):
        found[component_title(analysis, i)] = _component(analysis, tables, i)
    if not is_arbitrary:
        found["Further down"] = _later_components(analysis, tables)
        found["Near ties"] = _ties(analysis)
    if analysis.factors:
        found["Between components"] = _between(analysis.factors)
    if masking:
        found["Masked outliers"] = masking_sentences(analysis, tables, masking)
    if analysis.is_linear:
        found["Unusual rows"] = _unusual(analysis, tables, is_masked=masking is not None)
    return joined(found)


def blame(analysis: Analysis, row: int) -> str:
    """The columns that contribute most to one outlier, as text."""
    model, unusual = analysis.linear, analysis.unusual
    contributions = unusual.shares[row]
    if not contributions.any():
        return ""
    stds = model.standardizer.scale * np.sqrt(model.standardizer.variances)
    top = np.argsort(-contributions, kind="stable")[:3]
    parts, digits = [], int(contributions.max() < 0.02)
    for column in top[contributions[top] >= contributions.max() / 3]:
        step = unusual.rows.values[row, column] - model.mean[column]
        size = f", {signed(step / stds[column], '+.1f')}\u00a0SD" if stds[column] else ""
        parts.append(f"{_column(analysis, column)} ({contributions[column]:.{digits}%}{size})")
    return ", ".join(parts)


def _column(analysis: Analysis, column: int | np.intp) -> str:
    grid = analysis.grid
    return named(point_name(grid, int(column)) if grid else analysis.short_names()[column])


def _n_described(analysis: Analysis) -> int:
    """Rotated and sparse components are of about equal importance."""
    return analysis.shown if analysis.factors else min(analysis.kept, _MOST_COMPONENTS)


def _is_swamped(analysis: Analysis) -> bool:
    return analysis.is_linear and dominant_column(analysis.linear) is not None


def _data(analysis: Analysis) -> Iterator[str]:
    model, row_statistics = analysis.model, analysis.row_statistics
    shape = f"{counted(model.n_rows, 'row')} and {counted(model.n_columns, 'column')}"
    if model.image_shape:
        height, width = model.image_shape[:2]
        shape = f"{counted(model.n_rows, 'image')} of {width} × {height} pixels"
    if model.linear is None:
        details = model.details()
        parameters = ", ".join(
            f"{k} {details[k]:.4g}" for k in ("gamma", "degree", "coef0") if k in details
        )
        kernel = f"{plain(details['kernel'])} kernel" + f" ({parameters})" * bool(parameters)
        scaled, count = ", scaled to unit variance," * model.scaled, details["n_landmarks"]
        landmarks = f" through {count:,} landmarks" if count else ""
        yield f"The model was fitted on {shape}{scaled} with the {kernel}{landmarks}."
    else:
        standardizer = model.linear.standardizer
        centring = "centred" if standardizer.centered else "not centred"
        link = "and" if standardizer.centered == analysis.is_scaled else "but"
        scaling = "scaled so that each column counts alike" if analysis.is_scaled else "not scaled"
        if analysis.is_scaled and not standardizer.has_unit_variances:
            scaling = "with the given scales or weights for its columns"
            link = "and"
        yield f"The model was fitted on {shape}, {centring} {link} {scaling}."
        if analysis.is_robust:
            clean = counted(round(model.linear.weight), "clean row")
            yield f"The fit is robust: its variances are those of {clean}."
        if words := model.preprocessor.words:
            yield f"All values here are those after preprocessing: {', '.join(words)}."
        if row_statistics.is_weighted:
            yield f"Rows count by their weights, {row_statistics.weight:,.6g} in all."
        if row_statistics.is_weighted and model.sample_size != model.linear.weight:
            yield (
                "The rules, ties and limits use their effective sample size, "
                f"{model.sample_size:,.0f}."
            )
        elif row_statistics.is_weighted and model.linear.weight > 2 * model.n_rows:
            yield (
                "The rules, ties and limits take that for the number of rows. If the weights are "
                "not frequencies, scale them to a mean of 1."
            )
        constant = np.setdiff1d(
            np.flatnonzero(standardizer.variances == 0), np.array(model.ignored, int)
        )
        if len(constant) and not model.image_shape:
            which = listed([_column(analysis, c) for c in constant[:MOST_LISTED]], len(constant))
            yield f"Constant, and so of no effect: {which}."
    if analysis.is_linear and (found := analysis.adequacy) and found.kmo < _POOR_KMO:
        yield (
            f"Take care: the KMO measure is {found.kmo:.2f}. The columns share little, or one "
            "nearly follows from the others."
        )
    yield plain(model.diagnostics.missing, 1000)
    if not analysis.is_of_fitted_rows:
        yield "The rows on this page are other ones, or are weighted otherwise."
    is_told = (
        model.diagnostics.missing and analysis.is_of_fitted_rows and not row_statistics.is_weighted
    )
    if (n_left := row_statistics.n_read - row_statistics.n_rows) and not is_told:
        yield f"It leaves out {counted(n_left, 'row')} for missing values or a weight of 0."
    if aside := analysis.rows.set_aside:
        pairs = zip(abbreviated(list(aside)[:MOST_LISTED]), aside.values(), strict=False)
        reasons = [f"{named(name)} ({why})" for name, why in pairs]
        yield f"Not analysed: {listed(reasons, len(aside))}."
    yield from (plain(note, 300) for note in analysis.rows.notes[:MOST_LISTED])
    if analysis.is_linear:
        yield from _misplaced_columns(analysis)


def _misplaced_columns(analysis: Analysis) -> Iterator[str]:
    along, dominant = Loadings(analysis).along, dominant_column(analysis.linear)
    if dominant:
        column, fraction = _column(analysis, dominant[0]), percent(dominant[1])
        yield f"Take care: {column} alone holds {fraction} of the variance."
        if not is_dominated_from_outside(analysis.linear):
            yield "If the columns have different units, scale them, or make that one a label."
    if along and along.others:
        which = listed([_column(analysis, column) for column in along.others])
        names = [plain(analysis.column_names[column], 200) for column in along.others]
        how = argument("label", names) if analysis.rows.source.paths else "the rest as labels"
        yield f"The columns form a curve, except for {which}. To fit the curve alone, pass {how}."


def _how_many(analysis: Analysis) -> Iterator[str]:
    kept, total = analysis.kept, analysis.total
    first = f"{the_first(kept).capitalize()} keep{'s' * (kept == 1)}"
    sentence = (
        f"{first} {percent(analysis.values[:kept].sum() / total)} of the variance" if total else ""
    )
    if not analysis.is_linear:
        yield f"{sentence} in the kernel's feature space." if total else ""
        yield "The usual rules do not hold for kernels: look for a drop in the scree plot."
        return
    if analysis.principal is None:
        yield f"{sentence}. Each counts only for what the earlier ones do not explain."
        return
    advice = analysis.principal.advice
    if analysis.n_meaningful:
        yield f"{sentence}."
    best = advice.recommended
    if analysis.factors:
        yield f"The {analysis.factors.method} rotation shares that out anew."
    if analysis.count and (
        best.n_components > kept if best.at_least else best.n_components != kept
    ):
        yield "That number was chosen, and the rules advise otherwise."
    yield advice.reason
    if not analysis.n_meaningful:
        yield f"The figures use {the_first(kept)} only to show the rows."


def _component(analysis: Analysis, tables: Tables, i: int) -> Iterator[str]:
    yield from _drivers(analysis, tables, i)
    row_statistics = analysis.row_statistics
    n = row_statistics.n_rows
    notable = [
        label
        for label in tables.category_labels
        if label.explained[i] > max(_NOTABLE_ETA2, (len(label.weights) + 8) / n * 1.5)
    ]
    for label in sorted(notable, key=lambda label: -label.explained[i])[:1]:
        ends = [label.categories[c] for c in np.argsort(label.means[:, i])[[0, -1]]]
        low, high = map(named, abbreviated(ends))
        yield (
            f"{named(label.name)} accounts for {label.explained[i]:.0%} of it, with {high} highest "
            f"and {low} lowest."
        )
    correlated = [
        f"{named(label.name)} (r = {signed(label.correlations[i])})"
        for label in tables.numeric_labels
        if _is_correlated(label, tables, i, n)
    ]
    if correlated:
        yield f"Outside the fit, it is correlated with {listed(correlated, len(correlated))}."
    scores, names = row_statistics.drawn.scores[:, i], tables.row_names(row_statistics.drawn)
    if tables.naming:
        high, low = map(named, abbreviated([names[scores.argmax()], names[scores.argmin()]]))
        yield f"{high} scores highest and {low} lowest."
    by_row = row_statistics.drawn.weights * scores**2 / (row_statistics.squares[i] or 1)
    if n >= 20 and not analysis.is_robust and by_row.max() > _DOMINANT_ROW:
        yield f"Take care: {named(names[by_row.argmax()])} alone supplies {by_row.max():.0%} of it."


def _drivers(analysis: Analysis, tables: Tables, i: int) -> Iterator[str]:
    has_r = "correlations" in tables.names
    if not (has_r or analysis.is_linear):
        return
    r = np.nan_to_num(tables.correlations.values[:, i]) if has_r else analysis.loadings[:, i]
    weights = (analysis.factors or analysis.linear).directions[i] if analysis.is_linear else r
    if analysis.is_linear and not weights.any():
        yield "It uses no column."
        return
    weights = weights / (np.linalg.norm(weights) or 1)
    if analysis.model.image_shape:
        if analysis.is_linear:
            yield (
                "It is mostly brightness: hardly any pixel goes against the rest."
                if _is_one_way(weights)
                else "It sets some parts of the images against others, as its eigen-image shows."
            )
        return
    if analysis.is_linear and not (loadings := Loadings(analysis)).are_bars:
        if loadings.genome:
            yield _region(analysis, loadings.genome, weights)
        else:
            yield _shape(analysis, loadings.along, weights)
        return
    order = np.argsort(-np.abs(weights), kind="stable")
    strong = order[weights[order] ** 2 >= max(0.35 * weights[order[0]] ** 2, 1e-300)]
    if not analysis.is_linear and not len(strong := strong[np.abs(r[strong]) >= 0.3]):
        yield "It follows no single column in a straight line."
        return
    top = strong[:_MOST_DRIVERS]
    clauses, letter = [], "loading " if not has_r else "r = " if analysis.is_centered else "cos = "
    for verb, side in (("rises", top[weights[top] > 0]), ("falls", top[weights[top] < 0])):
        parts = []
        for column in side:
            parts.append(f"{_column(analysis, column)} ({letter}{signed(r[column])})")
            letter = ""
        clauses += [f"{verb} with {listed(parts)}"] if parts else []
    yield f"It {', and '.join(clauses)}."
    if n_close := int(np.sum(np.abs(weights[strong[len(top) :]]) > 0.85 * abs(weights[top[-1]]))):
        yield f"It draws almost as much on {counted(n_close, 'more column')}."
    elif analysis.is_linear and (fraction := float(np.sum(weights[top] ** 2))) < 0.5:
        yield f"These give {percent(fraction)} of it, and the rest is spread over other columns."


def _is_one_way(weights: Floats) -> bool:
    rising = float(np.sum(weights[weights > 0] ** 2) / (weights @ weights or 1))
    return max(rising, 1 - rising) > 0.95


def _shape(analysis: Analysis, along: Abscissa | None, weights: Floats) -> str:
    """How a component changes a curve, or without one a field."""
    noun, columns = ("curve", along.columns) if along else ("field", np.arange(len(weights)))
    own, largest = weights[columns], abs(weights).argmax()
    if own @ own < 0.5 and largest not in columns:
        return f"It is mostly {_column(analysis, largest)}, which is no part of the curve."
    if _is_one_way(own):
        peak = _column(analysis, columns[abs(own).argmax()])
        return f"It moves nearly the whole {noun} one way, most at {peak}."
    peak, dip = (_column(analysis, columns[end]) for end in (own.argmax(), own.argmin()))
    return f"It raises the {noun} most at {peak} and lowers it most at {dip}."


def _region(analysis: Analysis, genome: Genome, weights: Floats) -> str:
    _, fraction, _ = genome.heaviest_region(weights)
    spread = f"It is spread over the genome: no region of 5 Mb supplies over {percent(fraction)}."
    return _linkage(analysis, genome, weights, "it") or spread


def _linkage(analysis: Analysis, genome: Genome, weights: Floats, component: str) -> str:
    index, fraction, expected = genome.heaviest_region(weights)
    variant = f"{_column(analysis, genome.columns[index])} on {named(genome.locus(index))}"
    if fraction > max(_DOMINANT_REGION, 5 * expected):
        return (
            f"Take care: the region around {variant} supplies {fraction:.0%} of {component}, so it "
            "may show linkage and not ancestry."
        )
    return ""


def _between(factors: FactorModel) -> Iterator[str]:
    r = np.triu(factors.correlations, 1)
    if len(r) < 2:
        return
    i, j = np.unravel_index(abs(r).argmax(), r.shape)
    pair = f"{factors.prefix}{i + 1} and {factors.prefix}{j + 1} (r = {signed(r[i, j])})"
    is_correlated = abs(r[i, j]) >= 0.005
    yield (
        f"The scores are correlated, most those of {pair}."
        if is_correlated
        else "The scores are uncorrelated."
    )


def _ties(analysis: Analysis) -> Iterator[str]:
    runs = [run for run in analysis.ties if run.start < analysis.kept]
    if not runs:
        return
    spans = [
        f"PC{run.start + 1} and PC{run.stop}"
        if len(run) == 2
        else f"neighbours from PC{run.start + 1} to PC{run.stop}"
        if run.stop <= analysis.kept + 2
        else f"neighbours from PC{run.start + 1} on"
        for run in runs[:3]
    ]
    spans += [f"{counted(len(runs) - 3, 'later group')}"] * (len(runs) > 3)
    yield f"The variances of {spans[0]} are too close for these rows to fix their directions."
    yield (
        f"So are those of {listed([f'of {span}' for span in spans[1:]])[3:]}." if spans[1:] else ""
    )
    yield "Another sample could mix them by 15° or more, so read them together, not one by one."


def _later_components(analysis: Analysis, tables: Tables) -> Iterator[str]:
    """Of the components beyond those described: linkage, and the labels that follow them best."""
    first, n = _n_described(analysis), analysis.row_statistics.n_rows
    if analysis.is_linear and not analysis.factors and (genome := Loadings(analysis).genome):
        for i, name in list(enumerate(analysis.component_names(analysis.shown)))[first:]:
            yield _linkage(analysis, genome, analysis.linear.components[i], name)
    for label in tables.numeric_labels[:MOST_LISTED]:
        sizes = np.nan_to_num(np.abs(label.correlations))
        if (i := int(sizes.argmax())) >= first and _is_correlated(label, tables, i, n):
            name, r = analysis.component_names(i + 1)[-1], signed(label.correlations[i])
            yield (
                f"{named(label.name)} follows {name} (r = {r}) more closely than it does any "
                "component above."
            )


def _is_correlated(label: Supplement, tables: Tables, i: int, n_rows: int) -> bool:
    """Whether a numeric label correlates with a component far more than by chance."""
    least = max(_NOTABLE_CORRELATION, 3 / n_rows**0.5)
    return bool(abs(label.correlations[i]) > least) and label not in tables.category_labels


def _unusual(analysis: Analysis, tables: Tables, *, is_masked: bool) -> Iterator[str]:
    unusual, n = analysis.unusual, analysis.row_statistics.n_rows
    level, expected = f"{unusual.limits.level:.0%}", n * unusual.chance
    beyond = (
        f"{unusual.n_beyond:,} of {counted(n, 'row')} lie{'s' * (unusual.n_beyond == 1)} beyond"
    )
    if is_masked:
        yield f"By this fit's own limits, which miss the masked rows, {beyond} one."
        if not unusual.n_beyond:
            return
    elif unusual.n_beyond:
        by_chance = f"about {expected:,.0f}" if expected >= 0.5 else "seldom any"
        yield f"{beyond} a {level} limit, where Gaussian data would have {by_chance}."
    else:
        yield f"No row lies beyond the {level} limits."
    if analysis.is_robust and unusual.n_beyond:
        n_both = unusual.n_far + unusual.n_off - unusual.n_beyond
        counts = {
            "bad leverage point": n_both,
            "orthogonal outlier": unusual.n_off - n_both,
            "good leverage point": unusual.n_far - n_both,
        }
        yield f"That is {listed([counted(size, kind) for kind, size in counts.items() if size])}."
    elif unusual.n_beyond > max(4 * expected, 20):
        yield "That many suggest groups or heavy tails, not single faults."
    excess = unusual.excess(unusual.rows.measures)
    count = min(unusual.n_beyond or _MOST_ROWS, MOST_LISTED if analysis.is_robust else _MOST_ROWS)
    names = list(map(named, abbreviated(tables.row_names(unusual.rows)[:count])))
    columns = [_column(analysis, column) for column in unusual.shares[:count].argmax(axis=1)]
    is_notable = (unusual.shares.max(axis=1) >= 0.2) & (analysis.model.n_columns > 1)
    if not unusual.n_beyond:
        rows = [
            name + f" (most in {columns[i]})" * int(is_notable[i]) for i, name in enumerate(names)
        ]
        yield f"The farthest out, and still within the limits, are {listed(rows)}."
        return
    how = "follows the common pattern to an extreme", "breaks the common pattern"
    first = f"The farthest out is {names[0]}, which {how[excess[0].argmax()]}"
    yield first + f", most of all in {columns[0]}" * int(is_notable[0]) + "."
    if others := names[1:]:
        yield f"Next {'is' if len(others) == 1 else 'are'} {listed(others)}."
