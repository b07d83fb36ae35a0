"""The Spark tasks of a model for each key. Keys are spread over shards, each of which is `Groups`.

Spark handles one group of rows at a time, at about a millisecond each. So a group is a shard, whose
keys are summed and solved in batches, and its rows travel as a few large pieces of Arrow.
"""

import functools
import io
import itertools
import pickle
import zlib
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark import TaskContext

from eigenspace.analysis.columns import column_names
from eigenspace.backend.arrays import Array
from eigenspace.backend.tiles import dense, runs
from eigenspace.grouped.file import pack_groups, unpack_groups
from eigenspace.grouped.fit import errors_of, scores_of
from eigenspace.grouped.groups import Groups
from eigenspace.grouped.judging import Policy, judge
from eigenspace.grouped.keys import Key, Keyed, Order
from eigenspace.grouped.settings import GroupSettings
from eigenspace.models.file import Archive, dump_archive, open_archive
from eigenspace.preprocess.preprocessor import Preprocessor
from eigenspace.sources.schema import Schema
from eigenspace.sources.source import Block
from eigenspace.spark.results import Outputs
from eigenspace.spark.rows import Flags, Layout

PIECES = "shard int, task long, piece long, content binary"
RESULTS = "shard int, version long, is_model boolean, content binary"
STATE = "version long, content binary"
_CHUNK_BYTES = 1 << 24


class Work(NamedTuple):
    """Its rows have the columns `features`, perhaps `weight`, `key` and `time`, and any others."""

    settings: GroupSettings
    layout: Layout
    n_shards: int
    timed: bool = False
    policy: Policy | None = None  # None if rows are only learned
    outputs: Outputs | None = None  # None if no rows are returned

    def empty(self) -> Groups:
        layout = self.layout
        return Groups(
            self.settings,
            Schema(layout.width, layout.names, None, layout.precision),
            timed=self.timed,
        )

    def split(self, batches: Iterator[Any]) -> Iterator[Any]:
        """The map task: pieces for each shard. They are summaries, if that is possible and less."""
        context, numbers = TaskContext.get(), itertools.count()
        summaries: Groups | None = None

        def piece(shard: int, content: Any) -> Any:
            cells = [
                [shard],
                [context.partitionId() if context else 0],
                [next(numbers)],
                [pickle.dumps(content, 5)],
            ]
            kinds = {
                "shard": pa.int32(),
                "task": pa.int64(),
                "piece": pa.int64(),
                "content": pa.binary(),
            }
            return pa.record_batch(cells, schema=pa.schema(kinds))

        for index, chunk in enumerate(_chunks(batches)):
            keys = Keyed.of(Block(np.empty((len(chunk), 0))), _column(chunk, "key"))
            is_plain = not (self.policy or self.outputs or self.settings.lags)
            if not index and is_plain and 2 * len(chunk) >= len(keys.keys) * self.layout.width:
                summaries = Groups(
                    self.settings._replace(expire_after=None), self.empty().schema, timed=self.timed
                )
            if summaries:
                self._learn(summaries, chunk)
                continue
            order = Order.of(np.append(self._shards(keys.keys), 0)[keys.codes], self.n_shards)
            for shard in np.flatnonzero(order.counts).tolist():
                yield piece(shard, _to_bytes(chunk.take(order.of_code(shard))))
        if summaries:
            shards = self._shards(summaries.keys)
            for first, shard in zip(
                itertools.chain([True], itertools.repeat(False)),
                np.unique(shards).tolist() or [0],
                strict=False,
            ):
                part = summaries.selected(np.flatnonzero(shards == shard))
                part.n_dropped *= first
                yield piece(shard, part)

    def merge(self, key: tuple[Any], pieces: pd.DataFrame) -> pd.DataFrame:
        """The reduce task of a batch fit."""
        groups = self.empty()
        for _ in self._advance(groups, pieces):
            pass
        return _result(key, 0, True, to_bytes(pack_groups(groups)))

    def update(
        self, key: tuple[Any], pieces: Iterable[pd.DataFrame], state: Any
    ) -> Iterator[pd.DataFrame]:
        """The stateful task of a stream. Spark commits the state with the batch's offsets."""
        version, content = state.get if state.exists else (-1, None)
        groups = groups_of(content).configured(self.settings) if content else self.empty()
        for rows in self._advance(groups, pd.concat(pieces)):
            yield _result(key, 0, False, _to_bytes(rows))
        content = to_bytes(pack_groups(groups, solved=False, with_recent=True))
        state.update((version + 1, content))
        if self.settings.lags:  # the stored model must not hold rows
            content = to_bytes(pack_groups(groups, solved=False))
        yield _result(key, version + 1, True, content)

    def score(self, groups: Groups, features: Any, keys: Any) -> Any:
        """The results of rows under fixed models."""
        rows, valid = self._keyed(features, None, keys, None)
        return self._results(groups, rows, valid, groups.recent())

    def _advance(self, groups: Groups, pieces: pd.DataFrame) -> Iterator[Any]:
        """Learn the pieces in the order of their tasks, and yield any rows with their results."""
        contents = map(pickle.loads, pieces.sort_values(["task", "piece"])["content"])
        for is_summary, run in itertools.groupby(contents, lambda own: isinstance(own, Groups)):
            if is_summary:
                for part in run:
                    groups.merge(part, later=True)
                continue
            table = pa.concat_tables(map(from_bytes, run))
            table = (table.sort_by("time") if self.timed else table).combine_chunks()
            if not (self.policy or self.outputs):
                self._learn(groups, table)
                continue
            rows, valid = self._keyed(*(_column(table, name) for name in _INPUTS))
            groups.n_dropped += int(np.count_nonzero(~valid))
            results = self._results(groups, rows, valid, None)
            if not self.policy:
                groups.extend([rows])
            if self.outputs:
                carried = table.drop([name for name in _INPUTS if name in table.column_names])
                height = max(1, len(table) * _CHUNK_BYTES // (table.nbytes or 1))
                whole = carried.append_column("results", results)
                yield from (whole[run] for run in runs(len(table), height))

    def _learn(self, groups: Groups, table: Any) -> None:
        rows, valid = self._keyed(*(_column(table, name) for name in _INPUTS))
        groups.extend([rows])
        groups.n_dropped += int(np.count_nonzero(~valid))

    def _results(self, groups: Groups, rows: Keyed, valid: Flags, recent: Array | None) -> Any:
        """Without `recent`, this goes on from the stored past, and learns as the policy says."""
        outputs, errors = self.outputs, None
        past = groups.records["recent"] if recent is None else recent
        if outputs:
            scores = scores_of(groups, rows, past.copy(), strict=False)[0]
            errors = errors_of(groups, rows, past.copy()) if outputs.errors else None
        judgement = judge(groups, rows, self.policy, recent) if self.policy else None
        if not outputs:
            return None
        table = (
            judgement.table(column_names(groups.columns))
            if judgement and outputs.verdicts
            else None
        )
        return outputs.packed(valid, scores, errors, table)

    def _keyed(self, features: Any, weights: Any, keys: Any, times: Any) -> tuple[Keyed, Flags]:
        """The valid rows, and their mask."""
        block, valid = self.layout.block(features, weights)
        placed = Keyed.of(Block(np.empty((len(valid), 0))), keys, times)
        if not (self.layout.skip or placed.is_placed.all()):
            raise ValueError(
                "A row has a null key or time. Correct such rows, or set handleInvalid='skip'."
            )
        block = block or Block(np.empty((0, self.layout.width)))
        block = block._replace(values=dense(block.values))
        rows = placed.where(valid)._replace(block=block)
        rows = rows.where(rows.is_placed)
        if (steps := self.settings.preprocess) and len(rows.codes):
            values = Preprocessor(steps).apply(rows.block, self.layout.precision)
            rows = rows._replace(block=rows.block._replace(values=values))
        return rows, valid & placed.is_placed

    def _shards(self, keys: list[Key]) -> Array:
        """The stored state depends on this hash, so it must never change."""
        return np.array([zlib.crc32(str(key).encode()) % self.n_shards for key in keys], np.intp)


_INPUTS = ("features", "weight", "key", "time")


def to_bytes(archive: Archive) -> bytes:
    dump_archive(file := io.BytesIO(), archive)
    return file.getvalue()


def groups_of(content: bytes) -> Groups:
    with open_archive("The state", io.BytesIO(content)) as archive:
        return unpack_groups(archive)


@functools.lru_cache(maxsize=1)
def unpacked(compressed: bytes) -> Groups:
    """Fixed models, which a worker unpacks once for all its batches."""
    return groups_of(zlib.decompress(compressed))


def scored_rows(batches: Iterator[Any]) -> Iterator[Any]:
    """The rows that `Work.update` has packed."""
    for batch in batches:
        for content in batch.column(0):
            yield from from_bytes(content.as_buffer()).to_batches()


def from_bytes(content: Any) -> Any:
    return pa.ipc.open_stream(content).read_all()


def _to_bytes(table: Any) -> bytes:
    with pa.ipc.new_stream(file := pa.BufferOutputStream(), table.schema) as writer:
        writer.write_table(table)
    return file.getvalue().to_pybytes()


def _chunks(batches: Iterator[Any]) -> Iterator[Any]:
    held, size = [], 0
    for batch in filter(len, batches):
        held.append(batch)
        if (size := size + batch.nbytes) >= _CHUNK_BYTES:
            yield pa.Table.from_batches(held).combine_chunks()
            held, size = [], 0
    if held:
        yield pa.Table.from_batches(held).combine_chunks()


def _column(table: Any, name: str) -> Any:
    return table[name].chunk(0) if name in table.column_names else None


def _result(key: tuple[Any], version: int, is_model: bool, content: bytes) -> pd.DataFrame:
    return pd.DataFrame(
        [(key[0], version, is_model, content)], columns=["shard", "version", "is_model", "content"]
    )
