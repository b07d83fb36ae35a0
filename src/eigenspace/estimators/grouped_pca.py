"""`GroupedPCA`, an exact model for each key."""

import warnings
from collections.abc import Iterator, Mapping
from datetime import timedelta
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np

from eigenspace.analysis.columns import column_names
from eigenspace.analysis.judgement import Judgement
from eigenspace.analysis.limits import DEFAULT_LEVEL, checked_level
from eigenspace.analysis.run_rule import RunRule
from eigenspace.backend.arrays import Array, stack
from eigenspace.estimators.attributes import Attribute
from eigenspace.estimators.base import Estimator
from eigenspace.estimators.incremental_pca import IncrementalPCA
from eigenspace.estimators.loading import estimator_of
from eigenspace.estimators.typed import Data, Steps, Weights
from eigenspace.grouped.file import pack_groups, unpack_groups
from eigenspace.grouped.fit import fit_groups, scores_of
from eigenspace.grouped.groups import Groups
from eigenspace.grouped.judging import Policy, calibrate, judge
from eigenspace.grouped.keys import Key, as_arrow, key_of
from eigenspace.grouped.rows import Keying
from eigenspace.grouped.settings import GroupSettings
from eigenspace.io.opening import open_source
from eigenspace.models.file import Archive
from eigenspace.online.file import pack_stream
from eigenspace.parameters import invalid
from eigenspace.pca.settings import is_in
from eigenspace.preprocess.preprocessor import Preprocessor
from eigenspace.sources.labels import require_same_index
from eigenspace.sources.provenance import NO_PROVENANCE
from eigenspace.sources.source import Source

if TYPE_CHECKING:
    import polars as pl

    from eigenspace.report.keys import GroupedReport

_read_settings = attrgetter(*GroupSettings._fields)


class GroupedPCA(Estimator):
    """Principal component analysis for each key, such as each machine of a fleet.

    Each key's model is that of a lone fit of its rows. Every method takes `groups`: a key for each
    row, or the name of their column in a frame or in files. Without it, all rows have one key.
    `time` is given likewise, as dates or numbers.

    Parameters
    ----------
    n_components : int or None
    scale, whiten, ddof, preprocess
        As for `IncrementalPCA`.
    missing : {"error", "drop"}
    lags : int
        Follow each row by so many earlier rows of its key (dynamic PCA).
    half_life : float, timedelta or None
        The rows of a key, or with `time` the time, after which a row's weight has halved.
    expire_after : float, timedelta or None
        Forget a key after so many rows of others, or with `time` after so long, without a row.
    min_rows : int or None
        A key's rows are judged only once it has learned so many.

    Attributes
    ----------
    keys_ : list of all keys
    models_ : mapping from each key that has enough rows to its `IncrementalPCA`
    components_, explained_variance_, explained_variance_ratio_, mean_, n_samples_
        With the keys along the first axis, and NaN for a key that has too few rows.

    Examples
    --------
    >>> rows, keys = [[3, 0], [0, 1], [-3, 0], [0, -1]], ["a", "b", "a", "b"]
    >>> GroupedPCA(1, ddof=0).fit(rows, groups=keys).models_["a"].explained_variance_
    array([9.])
    """

    _stream: Groups | None
    _by = Keying()  # the names that `groups` and `time` had in the fit, if any
    device = None
    __metadata_request__fit = __metadata_request__partial_fit = {"sample_weight": False}  # noqa: RUF012

    def __init__(
        self,
        n_components: int | None = None,
        *,
        scale: bool = False,
        whiten: bool = False,
        ddof: float = 1,
        missing: Literal["error", "drop"] = "error",
        preprocess: Steps = None,
        lags: int = 0,
        half_life: float | timedelta | np.timedelta64 | None = None,
        expire_after: float | timedelta | np.timedelta64 | None = None,
        min_rows: int | None = None,
    ):
        self.n_components = n_components
        self.scale = scale
        self.whiten = whiten
        self.ddof = ddof
        self.missing = missing
        self.preprocess = preprocess
        self.lags = lags
        self.half_life = half_life
        self.expire_after = expire_after
        self.min_rows = min_rows

    def fit(
        self,
        X: Data,
        y: Any = None,
        groups: Any = None,
        time: Any = None,
        sample_weight: Weights = None,
    ) -> Self:
        """Fit each key's rows. A failure changes nothing."""
        if y is not None and groups is None:
            raise TypeError("The second argument is y, which is not used. Pass groups= by name.")
        settings, (X, keying, names) = self._settings(), _split(X, groups, time, Keying())
        given = open_source(X, sample_weight).with_labels(keying.names)
        given = (
            Preprocessor(settings.preprocess or ())
            .applied_to(given)
            .tracking(NO_PROVENANCE, skip=False)
        )

        def fitted() -> Groups:
            found = Groups(settings, given.schema, timed=time is not None)
            fit_groups(found, lambda: keying.rows(given), rereadable=given.rereadable)
            return found

        self._stream, self._provenance, self._by = given.retrying(fitted), given.provenance, names
        return self

    def partial_fit(
        self,
        X: Data,
        y: Any = None,
        groups: Any = None,
        time: Any = None,
        sample_weight: Weights = None,
    ) -> Self:
        """Add rows, of new keys too. An invalid batch is rejected whole."""
        if self._stream is None:
            return self.fit(X, y, groups, time, sample_weight)
        source, keying = self._rows(X, groups, time, sample_weight, weighted=True)
        state, files = (
            self._stream.configured(self._settings()),
            source.tracking(self._provenance, skip=True),
        )
        files.retrying(lambda: state.extend(keying.rows(files)))
        self._stream = state
        if not source.random_access:
            self._provenance = self._provenance.followed_by(files.provenance)
        return self

    def merge(self, other: "GroupedPCA") -> Self:
        """Add the rows that `other` has seen, key by key, in place. `other` is unchanged."""
        if not isinstance(other, GroupedPCA):
            raise TypeError(f"A GroupedPCA cannot be merged with a {type(other).__name__}.")
        if (theirs := other._stream) is None:
            return self
        provenance = self._merged_provenance(other)
        state = (self._stream or theirs.copy()).configured(self._settings())
        if self._stream:
            state.merge(theirs.copy(), later=False)
        self._by = self._by if self._stream else other._by
        self._stream, self._provenance = state, provenance
        return self

    def transform(self, X: Data, groups: Any = None) -> Array:
        """Each row's scores under its own key's model, or NaN, with a warning, if there is none."""
        state, (source, keying) = self._require_groups(), self._rows(X, groups, None, timed=False)
        recent = state.recent()
        parts = [
            scores_of(state, rows, recent, strict=self.missing == "error")
            for rows in keying.rows(source)
        ]
        if n_lacking := sum(int((~has_model).sum()) for _, has_model in parts):
            warnings.warn(
                f"{n_lacking:,} rows have a key that is unknown or has too few rows, and score "
                "NaN. `verdicts` tells which.",
                stacklevel=3,
            )
        return stack([scores for scores, _ in parts]).astype(source.precision, copy=False)

    def fit_transform(
        self,
        X: Data,
        y: Any = None,
        groups: Any = None,
        time: Any = None,
        sample_weight: Weights = None,
    ) -> Array:
        return self.fit(X, y, groups, time, sample_weight).transform(X, groups)

    def verdicts(
        self,
        X: Data,
        groups: Any = None,
        *,
        level: float | None = None,
        rule: tuple[int, int] | None = None,
    ) -> "pl.DataFrame":
        """The table of `eigenspace monitor`, for rows that start a series of their own."""
        return self._table(self._judged(X, groups, None, level, rule, None))

    def alarms(
        self,
        X: Data,
        groups: Any = None,
        *,
        level: float | None = None,
        rule: tuple[int, int] | None = None,
    ) -> Array:
        """Whether each row is an alarm, has a missing value, or has no model to be judged by."""
        return np.concatenate([j.fails for j in self._judged(X, groups, None, level, rule, None)])

    def monitor(
        self,
        X: Data,
        groups: Any = None,
        time: Any = None,
        *,
        level: float | None = None,
        rule: tuple[int, int] | None = None,
        learn: Literal["normal", "all", "none"] = "normal",
    ) -> "pl.DataFrame":
        """`verdicts` for the next rows of a stream. It then learns "normal", "all" or "none"."""
        if not is_in(learn, ("normal", "all", "none")):
            raise invalid("learn", learn, "'normal', 'all' or 'none'")
        return self._table(self._judged(X, groups, time, level, rule, learn))

    def calibrate(self, normal: Data, groups: Any = None, *, level: float = DEFAULT_LEVEL) -> Self:
        """Set each key's limits by rows that are normal and were not fitted. They are saved."""
        source, keying = self._rows(normal, groups, None, timed=False)
        calibrate(self._require_groups(), keying.rows(source), checked_level(level))
        return self

    def report(  # type: ignore[override]
        self, X: Any = None, groups: Any = None, *, title: str | None = None
    ) -> "GroupedReport":
        """Findings and a page that compare the keys. With rows `X`, it counts their alarms."""
        from eigenspace.grouped.overview import key_models
        from eigenspace.report.keys import GroupedReport

        state = self._require_groups()
        if X is None:
            return GroupedReport(key_models(state, self._by.groups, None), (), title)
        source, keying = self._rows(X, groups, None, timed=False)
        source.check()
        models = key_models(state, self._by.groups, keying.rows(source))
        return GroupedReport(models, source.paths, title)

    @property
    def keys_(self) -> list[Key]:
        return list(self._require_groups().keys)

    @property
    def models_(self) -> Mapping[Key, IncrementalPCA]:
        return _Models(self._require_groups())

    @property
    def components_(self) -> Array:
        return self._stacked("components")

    @property
    def explained_variance_(self) -> Array:
        return self._stacked("variances")

    @Attribute
    def explained_variance_ratio_(self) -> Array:
        variances = self.explained_variance_
        totals = variances.sum(axis=1) + self._stacked("dropped")
        return _read_only(variances / np.where(totals > 0, totals, 1)[:, None])

    @property
    def mean_(self) -> Array:
        return self._stacked("origin")

    @property
    def n_samples_(self) -> Array:
        return _read_only(self._require_groups().records["sums"]["n_rows"].astype(np.int64))

    n_components_ = _n_features_out = Attribute[int](lambda own: own._require_groups().count)

    def _stacked(self, name: str) -> Array:
        models = (state := self._require_groups()).models()
        values = models[name].astype(state.schema.precision)
        values[~models["exists"]] = np.nan
        return _read_only(values)

    def _judged(
        self, X: Data, groups: Any, time: Any, level: float | None, rule: Any, learn: str | None
    ) -> list[Judgement]:
        """With `learn`, the rows go on from the stored past."""
        state, learns = self._require_groups(), learn not in (None, "none")
        source, keying = self._rows(X, groups, time, weighted=learns, timed=learns)
        level = checked_level(state.level or DEFAULT_LEVEL if level is None else level)
        policy, recent = (
            Policy(level, RunRule.of(rule), learn or "none"),
            None if learn else state.recent(),
        )
        source.check()
        return [judge(state, rows, policy, recent) for rows in keying.rows(source)]

    def _table(self, judgements: list[Judgement]) -> "pl.DataFrame":
        import polars as pl

        names = column_names(self._require_groups().columns)
        return pl.concat([judgement.table(names) for judgement in judgements])

    def _rows(
        self,
        X: Data,
        groups: Any,
        time: Any,
        sample_weight: Weights = None,
        *,
        weighted: bool = False,
        timed: bool = True,
    ) -> tuple[Source, Keying]:
        state = self._require_groups()
        X, keying, _ = _split(X, groups, time, self._by)
        if keying.groups is None and state.is_keyed:
            raise ValueError("This model has a model for each key. Pass the keys as groups=.")
        if timed and (keying.time is not None) != state.timed:
            raise ValueError("Either all rows of a model have a time, or none has.")
        keying = keying if timed else keying._replace(time=None)
        if isinstance(X, Source):
            X = X.with_labels(keying.names)
        return self._matching_source(X, sample_weight, weighted=weighted), keying

    def _settings(self) -> GroupSettings:
        return GroupSettings(*_read_settings(self)).checked()

    def _require_groups(self) -> Groups:
        if self._stream is None:
            raise self._not_fitted()
        return self._stream

    def _columns(self) -> Any:
        return self._require_groups().schema

    def _require_model(self) -> Any:
        self._require_groups()
        raise AttributeError("A GroupedPCA has a model for each key. Use one of its models_.")

    def _preprocessor(self) -> Preprocessor:
        return Preprocessor(self._require_groups().settings.preprocess or ())

    def _pack(self) -> Archive:
        return pack_groups(self._require_groups(), by=self._by.groups, time=self._by.time)

    def _unpack(self, archive: Archive) -> None:
        self._stream = unpack_groups(archive)
        self._by = Keying(archive.header.get("by"), archive.header.get("time"))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_by"}

    def __copy__(self) -> Self:
        twin = super().__copy__()
        twin._stream = self._stream and self._stream.copy()
        return twin

    def __sklearn_is_fitted__(self) -> bool:
        return self._stream is not None


class _Models(Mapping[Key, IncrementalPCA]):
    """Each estimator is made when it is asked for, and is a copy."""

    def __init__(self, groups: Groups):
        self._groups = groups

    def __getitem__(self, key: Any) -> IncrementalPCA:
        return estimator_of(
            pack_stream(self._groups.stream(self._groups.index_of_model(key_of(key))))
        )

    def __iter__(self) -> Iterator[Key]:
        pairs = zip(self._groups.keys, self._groups.models()["exists"], strict=True)
        return (key for key, exists in pairs if exists)

    def __len__(self) -> int:
        return int(self._groups.models()["exists"].sum())


def _split(X: Data, groups: Any, time: Any, saved: Keying) -> tuple[Any, Keying, Keying]:
    """`X` without the columns of keys and times; those; and their names, if they have any."""
    require_same_index({"X": X, "groups": groups, "time": time})
    columns = getattr(X, "column_names", None) or (X.columns if hasattr(X, "drop") else ())
    is_files = isinstance(X, Source)
    found, names = [], []
    for what, given, earlier in zip(Keying._fields, (groups, time), saved, strict=True):
        given = earlier if given is None and (is_files or earlier in columns) else given
        names.append(given if isinstance(given, str) else None)
        if isinstance(given, str) and not is_files:
            if given not in columns:
                raise ValueError(f"X has no column {given!r}. Pass {what} as a value for each row.")
            found.append(as_arrow(X[given], what))
            X = X.drop(columns=given) if hasattr(X, "iloc") else X.drop([given])
        else:
            found.append(
                given if given is None or isinstance(given, str) else as_arrow(given, what)
            )
    return X, Keying(*found), Keying(*names)


def _read_only(values: Array) -> Array:
    """An edit would not reach the models."""
    values.setflags(write=False)
    return values
