"""Runs the computation on a source on the chosen device. Host rows are uploaded block by block."""

import functools
from collections.abc import Callable, Iterator

from eigenspace.backend.arrays import Array, is_sparse, like, stack, to_local
from eigenspace.backend.devices import (
    HOST,
    download,
    gpu_memory,
    is_foreign,
    numpy_view,
    on_gpu,
    open_gpu,
    require_same_device,
    translate_gpu_oom,
    uploader,
)
from eigenspace.backend.threads import prefetch
from eigenspace.backend.tiles import runs
from eigenspace.backend.tuning import UPLOAD_CELLS
from eigenspace.parameters import argument
from eigenspace.sources.matrix import MatrixSource
from eigenspace.sources.source import Block, Source, Summary

_TALL = 4  # rows per column above which one pass is likely to be enough
_GPU_MEMORY_FRACTION = 1 / 4  # that a wider matrix may occupy, to be uploaded only once


def on_device(source: Source, device: object) -> Source:
    """`source`, computed on the named device. None means the device that holds the data."""
    if device is None or str(device) == HOST:
        if device is not None:
            require_same_device("the data", source.prototype, "device='cpu' asks for work", None)
        if type(source) is MatrixSource and (view := numpy_view(source.matrix)) is not None:
            return _Viewed(source, view)
        return source
    prototype = open_gpu(device)
    if on_gpu(source.prototype):
        require_same_device("the data", source.prototype, "`device` asks for work", prototype)
        return source
    if source.n_stored is not None:
        raise _sparse_error()
    return _Uploaded(source, prototype)


def through_device(function: Callable[[Block], Array], device: object) -> Callable[[Block], Array]:
    """Wrap `function`, which takes a host block, so that it computes on the named device."""
    if device is None or str(device) == HOST:
        return function
    send = _sender(open_gpu(device))

    @translate_gpu_oom
    def apply(block: Block) -> Array:
        result = function(send(block))
        return download(result) if is_foreign(result) else result

    return apply


class _Viewed(MatrixSource):
    """A CPU tensor viewed as a NumPy array, to use CPU tiling and threading without a copy."""

    def __init__(self, source: MatrixSource, view: Array):
        super().__init__(view, source.precision, source.names, source.weights)
        self._tensor = source.matrix

    def map(self, function: Callable[[Block], Array], width: int) -> Array:
        return like(self._tensor, super().map(function, width), self.precision)


class _Uploaded(Source):
    """Uploads each block to the GPU while the previous one is being processed."""

    def __init__(self, source: Source, prototype: Array):
        self._source, self._prototype = source, prototype
        self.schema, self.n_rows, self.rereadable = source.schema, source.n_rows, source.rereadable

    @property
    def prototype(self) -> Array:
        return self._prototype

    def blocks(self) -> Iterator[Block]:
        height = max(1, UPLOAD_CELLS // self.n_columns)
        parts = (
            block.cut(rows)
            for block in self._source.blocks()
            for rows in runs(block.values.shape[0], height)
        )
        sent = map(_sender(self._prototype), parts)
        return prefetch(sent) if self.rereadable else sent  # a pipe read cannot be cancelled

    def reduce(
        self,
        summarize: Callable[[Block], Summary],
        merge: Callable[[Summary, Summary], Summary],
        min_rows: int = 1,
    ) -> Summary:
        return functools.reduce(merge, map(summarize, self.blocks()))

    def prepare(self) -> Source:
        rows = self._source.prepare()
        source, (n, d) = _Uploaded(rows, self._prototype), (rows.n_rows, rows.n_columns)
        fits = 8 * n * d <= _GPU_MEMORY_FRACTION * gpu_memory(self._prototype)
        is_worth_holding = rows.random_access and fits and n < _TALL * d
        return source.materialize() if is_worth_holding else source

    @translate_gpu_oom
    def materialize(self) -> Source:
        rows = self._source.materialize()
        matrix = stack([block.values for block in _Uploaded(rows, self._prototype).blocks()])
        whole = MatrixSource(matrix, rows.precision, rows.names, rows.weights)
        whole.schema, whole.totals = rows.schema, rows.as_matrix().totals
        return whole

    @translate_gpu_oom
    def map(self, function: Callable[[Block], Array], width: int) -> Array:
        """The result is on the host, like the rows."""
        rows, result = self._source, self.precision
        if not isinstance(rows, MatrixSource):
            return super().map(lambda b: download(like(b.values, function(b), result)), width)
        out = rows.room_for(width)
        for block in self.blocks():
            for part in map(
                block.cut, runs(block.values.shape[0], 1 + UPLOAD_CELLS // (width or 1))
            ):
                values = download(like(part.values, function(part), result))
                out[part.rows, :] = like(out, values, result)
        return out


def _sender(prototype: Array) -> Callable[[Block], Block]:
    upload = uploader(prototype)

    def send(block: Block) -> Block:
        if is_sparse(block.values):
            raise _sparse_error()
        return block._replace(values=upload(to_local(block.values)))

    return send


def _sparse_error() -> ValueError:
    return ValueError(
        "Only dense data can go through a GPU, and this is sparse. Use "
        f"{argument('device', 'cpu')}."
    )
