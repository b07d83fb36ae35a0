"""Build a model from a spectrum. All solvers end here, so they agree on rank, nulls and signs."""

import numpy as np

from eigenspace.backend.arrays import Floats, first_true, to_host, total_of
from eigenspace.backend.memory import ALWAYS_FITS, require_memory
from eigenspace.backend.precision import LEAST_DIFFERENCE, NULL, SMALLEST_SQUARE
from eigenspace.backend.tiles import TILE_CELLS, tile_height
from eigenspace.eigen.basis import completion
from eigenspace.eigen.eigenpairs import Eigenpairs
from eigenspace.models.base import Diagnostics
from eigenspace.models.linear import Imputation, LinearModel
from eigenspace.models.residual_spectrum import NO_RESIDUAL
from eigenspace.parameters import parameter
from eigenspace.pca.rank import choose_count, outcome
from eigenspace.pca.settings import Settings
from eigenspace.pca.spectrum import Spectrum
from eigenspace.preprocess.preprocessor import NO_PREPROCESSOR, Preprocessor
from eigenspace.sources.schema import Schema
from eigenspace.sources.source import column_label
from eigenspace.summaries.sums import out_of_range

_SIGN_TIE = 1e-3
_MANY_ENTRIES = 10_000


def build_model(
    spectrum: Spectrum,
    settings: Settings,
    schema: Schema,
    *,
    solver: str,
    reason: str,
    missing: str = "",
    signs_of: Floats | None = None,
    ignored: tuple[int, ...] = (),
    imputation: Imputation | None = None,
) -> LinearModel:
    """If `signs_of` is given, the components' signs are aligned with its rows."""
    standardizer, (n_columns, names, image_shape, precision) = spectrum.standardizer, schema
    if settings.scale or spectrum.total < SMALLEST_SQUARE["float64"]:
        squares = spectrum.statistics.squares
        if (
            column := first_true((squares > 0) & (squares < SMALLEST_SQUARE["float64"]))
        ) is not None:
            raise out_of_range(column_label(column, names), "small")
    count = choose_count(spectrum, settings.n_components, precision, len(ignored), imputation)
    require_room_for(count, n_columns)
    dropped = spectrum.total
    if wanted := min(count, spectrum.max_rank):
        pairs = _without_nulls(spectrum.pairs(wanted), standardizer.variances)
        variances, components = pairs.values, to_host(pairs.vectors)
        dropped -= total_of(variances)
        if (pairs.size < count or count == spectrum.max_rank) and not spectrum.error_bound:
            dropped = 0.0
        elif dropped < LEAST_DIFFERENCE[precision] * spectrum.total:
            dropped = spectrum.dropped(pairs)
    else:
        variances, components = np.zeros(0), np.zeros((0, n_columns))
        pairs = Eigenpairs(variances, components)
    residual_spectrum = spectrum.residual_spectrum(pairs) if dropped else NO_RESIDUAL
    if spectrum.n_varying < n_columns:
        components = components * (standardizer.variances > 0)
    if n_null := count - len(variances):
        variances = np.concatenate([variances, np.zeros(n_null)])
        components = np.concatenate([components, completion(components, n_null)])
    components = _with_fixed_signs(components)
    if signs_of is not None:
        shared = min(count, len(signs_of))
        components[:shared][np.vecdot(components[:shared], signs_of[:shared]) < 0] *= -1
    reason = f"{reason}; {spectrum.note}" if spectrum.note else reason
    if type(settings.n_components) is str:
        reason += f"; {outcome(spectrum, settings.n_components, count)}"
    return LinearModel(
        components=components,
        variances=variances.copy(),
        dropped_variance=dropped,
        standardizer=standardizer,
        n_rows=spectrum.statistics.n_rows,
        weight=spectrum.statistics.weight,
        whiten=bool(settings.whiten),
        precision=precision,
        names=names,
        diagnostics=Diagnostics(solver, reason, spectrum.error_bound, missing),
        image_shape=image_shape,
        residual_spectrum=residual_spectrum,
        fractional_weights=spectrum.statistics.fractional_weights,
        ignored=ignored,
        preprocessor=Preprocessor(settings.preprocess) if settings.preprocess else NO_PREPROCESSOR,
        imputation=imputation,
    )


def require_room_for(count: int, n_columns: int) -> None:
    if (needed := 3 * 8 * count * n_columns) > ALWAYS_FITS:  # spares small fits the formatting
        what = f"Computing {count:,} components of {n_columns:,} columns"
        require_memory(needed, what, f"Ask for fewer with {parameter('n_components')}.")


def _without_nulls(pairs: Eigenpairs, variances: Floats) -> Eigenpairs:
    """Drop null pairs. Each is judged against its own columns, so units do not matter."""
    if not pairs.size or pairs.values[-1] > NULL * pairs.values[0]:
        return pairs
    return pairs.where(pairs.values > NULL * pairs.along(variances))


def _with_fixed_signs(components: Floats) -> Floats:
    if components.size < TILE_CELLS:
        return np.multiply(components, leading_signs(components)[:, None], order="C")
    if not (components.flags.owndata and components.flags.c_contiguous):
        components = components.copy()
    height = tile_height(4 * components.shape[1], at_least=1)
    for start in range(0, len(components), height):
        part = components[start : start + height]
        part *= leading_signs(part)[:, None]
    return components


def leading_signs(rows: Floats) -> Floats:
    """For each row, the sign of its first entry that nearly ties with the largest."""
    rows = np.ascontiguousarray(rows)
    if rows.size > _MANY_ENTRIES:  # the extremes decide, unless opposite signs tie
        highest = rows.max(axis=1)
        if (abs(lead := highest + rows.min(axis=1)) > 2 * _SIGN_TIE * highest).all():
            return np.asarray(np.sign(lead))
    sizes = np.abs(rows)
    first = (sizes >= np.maximum.reduce(sizes, 1, keepdims=True) * (1 - _SIGN_TIE)).argmax(1)
    signs: Floats = np.copysign(1.0, rows[np.arange(len(rows)), first])
    return signs
