"""`Groups`: the summary, the model and the recent past of each key."""

import copy
from collections.abc import Iterable

import numpy as np

from eigenspace.backend.arrays import Array, Floats
from eigenspace.backend.memory import require_memory
from eigenspace.grouped import models as stacked
from eigenspace.grouped.keys import ONLY_KEY, Indices, Key, Keyed
from eigenspace.grouped.lags import lagged_schema, with_lags
from eigenspace.grouped.settings import MOST_KEYS, GroupSettings
from eigenspace.grouped.sums import merged, stream_state, summarize, sums_type
from eigenspace.models.linear import LinearModel
from eigenspace.online.settings import StreamSettings, changed_in_stream
from eigenspace.online.stream import Stream
from eigenspace.parameters import parameter
from eigenspace.sources.missing import find_missing
from eigenspace.sources.schema import Schema, unmergeable


class NoModelError(KeyError, ValueError):
    __str__ = ValueError.__str__  # KeyError would quote the message


class Groups:
    """`records` has one for each of the `keys`. Keys are matched as text: 7 is "7".

    A record's `last` is the clock at its newest row: the event time, or else a count of all rows.
    """

    def __init__(self, settings: GroupSettings, schema: Schema, *, timed: bool):
        self.settings, self.schema, self.timed = settings, schema, timed
        self.columns = lagged_schema(schema, settings.lags)
        width = self.columns.n_columns
        self.count = settings.count(width)
        fields = {
            "sums": sums_type(width),
            "model": stacked.models_type(width, self.count),
            "recent": recent_type(settings.lags, schema.n_columns),
            "limits": np.dtype((np.float64, 2)),  # of T² and SPE, or NaN if not calibrated
            "last": np.dtype(np.float64),
            "is_solved": np.dtype(bool),
        }
        self._room = np.zeros(0, np.dtype(list(fields.items()), align=True))
        self.keys: list[Key] = []
        self._index: dict[str, int] = {}
        self.clock = -np.inf if timed else 0.0
        self.level: float | None = None  # of the calibrated limits
        self.n_dropped = self.n_expired = 0

    @property
    def records(self) -> Array:
        return self._room[: len(self.keys)]

    @property
    def is_keyed(self) -> bool:
        return self.keys not in ([], [ONLY_KEY])

    def index_of_model(self, key: Key) -> int:
        if not self.models(indices := self.find([key]))["exists"][0]:
            why = "is unknown" if indices[0] < 0 else "has too few rows for a model"
            raise NoModelError(f"The key {key!r} {why}.")
        return int(indices[0])

    def find(self, keys: Iterable[Key]) -> Indices:
        """The index of each key, or −1."""
        index = self._index
        return np.array([index.get(text, -1) for text in map(str, keys)], np.intp)

    def admit(self, keys: list[Key]) -> Indices:
        """`find`, after adding an empty record for each new key."""
        found = self.find(keys)
        new = [keys[i] for i in np.flatnonzero(found < 0).tolist()]
        start, stop = len(self.keys), len(self.keys) + len(new)
        if stop > len(self._room):
            self._grow(stop)
        blank = np.zeros(1, self._room.dtype)
        blank["sums"]["time"] = blank["last"] = -np.inf
        blank["limits"] = blank["recent"]["history"] = np.nan
        self._room[start:stop] = blank
        self._index.update(zip(map(str, new), range(start, stop), strict=True))
        self.keys += new
        found[found < 0] = np.arange(start, stop)
        return found

    def emptied(self) -> "Groups":
        return Groups(self.settings, self.schema, timed=self.timed)

    def copy(self) -> "Groups":
        return self.selected(np.arange(len(self.keys)))

    def selected(self, indices: Indices) -> "Groups":
        """A copy with only these keys."""
        twin = copy.copy(self)
        twin._room, twin.keys = self.records[indices], [self.keys[i] for i in indices.tolist()]
        twin._index = {str(key): i for i, key in enumerate(twin.keys)}
        return twin

    def configured(self, settings: GroupSettings) -> "Groups":
        """This, or a copy with new settings. Those that shape the summaries cannot change."""
        if settings == self.settings:
            return self
        if name := settings.difference(self.settings):
            raise changed_in_stream(name)
        if settings.of_one_key._replace(missing=self.settings.missing) == self.settings.of_one_key:
            (twin := self.copy()).settings = settings  # the models and their limits still hold
            return twin
        twin = Groups(settings, self.schema, timed=self.timed)
        twin.merge(self, later=True)
        return twin

    def extend(self, batches: Iterable[Keyed]) -> None:
        """Learn all these rows, or none if any is invalid."""
        new = self.emptied()
        for rows in batches:
            rows = self._placed(rows)
            if self.settings.lags:  # each key goes on from its last rows
                is_first, indices = new.find(rows.keys) < 0, new.admit(rows.keys)
                earlier = self.find(rows.keys)
                known = is_first & (earlier >= 0)
                new.records["recent"][indices[known]] = self.records["recent"][earlier[known]]
            complete = self._complete(rows)
            new.n_dropped += len(complete) - int(complete.sum())
            if self.settings.lags:
                history = new.records["recent"]["history"]
                rows, history[indices] = with_lags(rows, history[indices])
                complete = ~rows.has_missing
            new.learn(rows, complete)
        span = self.settings.expire_after
        if self.timed and span and new.keys and self.clock - new.clock > span:
            raise ValueError(
                f"These rows end at the time {new.clock:.15g}, and the model has seen one of "
                f"{self.clock:.15g}, so {parameter('expire_after')} would forget them at once. "
                "Check the units of the times."
            )
        self.merge(new, later=True)

    def learn(self, rows: Keyed, wanted: np.ndarray) -> None:
        """Add the `wanted` rows, which are lagged already. The others only keep their key alive."""
        sums = summarize(rows.where(wanted), self.settings.half_life)
        last, placed = np.full(len(rows.keys), -np.inf), np.flatnonzero(rows.is_placed)
        if self.settings.expire_after or self.timed:
            clocks = self.clock + 1 + placed if rows.times is None else rows.times[placed]
            np.maximum.at(last, rows.codes[placed], clocks)
        else:
            last[:] = self.clock + len(wanted)
        self._absorb(self.admit(rows.keys), sums, last, later=True)
        self.clock = last.max(initial=self.clock) if self.timed else self.clock + len(wanted)

    def merge(self, other: "Groups", *, later: bool) -> None:
        """Add the rows of `other`. Without times, they count as concurrent unless `later`."""
        if difference := self.schema.difference(other.schema):
            raise unmergeable(difference)
        if name := self.settings.difference(other.settings):
            raise unmergeable(f"they differ in {parameter(name)}")
        if self.timed != other.timed:
            raise unmergeable("the rows of only one had times")
        shift = self.clock if later and not self.timed else 0
        indices, theirs = self.admit(other.keys), other.records
        self._absorb(indices, theirs["sums"], theirs["last"] + shift, later=later)
        if later:
            self.records["recent"]["history"][indices] = theirs["recent"]["history"]
        self.clock = max(self.clock, other.clock + shift)
        self.n_dropped += other.n_dropped
        self.n_expired += other.n_expired
        self.schema = self.schema.widened(other.schema.precision)
        self.columns = lagged_schema(self.schema, self.settings.lags)
        self.expire()

    def expire(self) -> None:
        """Forget the keys that have had no row for `expire_after`."""
        if (span := self.settings.expire_after) is None:
            return
        kept = np.flatnonzero(self.records["last"] >= self.clock - span)
        if n_idle := len(self.keys) - len(kept):
            vars(self).update(vars(self.selected(kept)))
            self.n_expired += n_idle

    def models(self, indices: Indices | None = None) -> Array:
        """The current models of some keys, or of all. That of the index −1 does not exist."""
        indices = np.arange(len(self.keys)) if indices is None else indices
        records, known = self.records, indices >= 0
        if len(stale := indices[known][~records["is_solved"][indices[known]]]):
            found = stacked.solve(records["sums"][stale], self.settings)
            for i in np.flatnonzero(found["is_weak"]).tolist():
                stacked.overwrite(found[i], self._stream(stale[i], None).model())
            records["model"][stale], records["is_solved"][stale] = found, True
        out = np.zeros(len(indices), records.dtype["model"])
        out[known] = records["model"][indices[known]]
        return out

    def model(self, index: int) -> LinearModel:
        record, n_rows = self.models(np.array([index]))[0], self.records["sums"]["n_rows"][index]
        return stacked.linear_model(record, int(n_rows), self.settings, self.columns)

    def stream(self, index: int) -> Stream:
        """One key as an ordinary stream."""
        return self._stream(index, self.model(index))

    def recent(self) -> Array:
        """A past without rows for each key, for work that must not change the stored one."""
        recent = np.zeros(len(self.keys), self._room.dtype["recent"])
        recent["history"] = np.nan
        return recent

    def lagged(self, rows: Keyed, indices: Indices, recent: Array) -> Keyed:
        """The rows with their lags. This advances the history in `recent`, of known keys."""
        if not self.settings.lags:
            return rows
        history: Floats = np.full((len(indices), *recent.dtype["history"].shape), np.nan)
        history[indices >= 0] = recent["history"][known := indices[indices >= 0]]
        rows, history = with_lags(rows, history)
        recent["history"][known] = history[indices >= 0]
        return rows

    def _placed(self, rows: Keyed) -> Keyed:
        if (rows.times is not None) != self.timed:
            raise ValueError(f"Either all rows of a model have a {parameter('time')}, or none has.")
        if self.settings.missing == "error":
            rows.require_placed()
        return rows.placed()

    def _complete(self, rows: Keyed) -> np.ndarray:
        if self.settings.missing == "drop":
            return (rows.codes >= 0) & ~find_missing(rows.block)[1]
        if self.settings.lags:  # otherwise the sums show it
            rows.block.require_finite()
        return rows.codes >= 0

    def _absorb(self, indices: Indices, sums: Array, last: Floats, *, later: bool) -> None:
        records, has_rows = self.records, sums["n_rows"] > 0
        records["last"][indices] = np.maximum(records["last"][indices], last)
        is_old = records["sums"]["n_rows"][indices] > 0
        records["sums"][indices[has_rows & ~is_old]] = sums[has_rows & ~is_old]
        old, sums = indices[has_rows & is_old], sums[has_rows & is_old]
        half_life = self.settings.half_life
        records["sums"][old] = merged(records["sums"][old], sums, half_life, later=later)
        records["is_solved"][indices[has_rows]] = False

    def _grow(self, needed: int) -> None:
        advice = f"Use fewer keys, or let idle ones go with {parameter('expire_after')}."
        if needed > MOST_KEYS:
            raise ValueError(f"There are over {MOST_KEYS:,} keys, which is the limit. {advice}")
        what = f"{needed:,} keys of {self.columns.n_columns:,} columns"
        require_memory(4 * needed * self._room.itemsize, what, advice)
        room = np.zeros(max(needed, len(self._room) * 3 // 2), self._room.dtype)
        room[: len(self.keys)] = self.records
        self._room = room

    def _stream(self, index: int, model: LinearModel | None) -> Stream:
        settings, half_life = self.settings.of_one_key, self.settings.half_life
        settings = settings._replace(preprocess=None) if self.settings.lags else settings
        state = stream_state(self.records["sums"][index], half_life)
        return Stream(settings, StreamSettings(None, half_life), self.columns, state, model)


def recent_type(lags: int, width: int) -> np.dtype:
    """A key's last rows, and a bit for each of its last verdicts. Model files hold neither."""
    return np.dtype([("history", "f8", (lags, width)), ("flags", "u8")])
