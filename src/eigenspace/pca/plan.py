"""The planner: the one place that chooses a PCA solver. It reads no data."""

import math
from typing import NamedTuple

from eigenspace.backend import fast
from eigenspace.backend.devices import on_gpu
from eigenspace.backend.memory import memory_for
from eigenspace.backend.products import gram_density
from eigenspace.backend.tuning import (
    COMPILED_DENSE_GAIN,
    COMPILED_GRAM_TERM,
    COMPILED_SPARSE_GAIN,
    CPU,
    FLAT_STEPS,
    GPU,
    NARROW,
    SPARSE_ENTRY,
    SPARSE_GRAM_TERM,
    STORED_CELL,
    Machine,
    check_seconds,
    usual_steps,
)
from eigenspace.eigen.lanczos import basis_capacity
from eigenspace.parameters import argument, parameter
from eigenspace.pca.settings import SOLVERS, Settings
from eigenspace.sources.source import WIDEST_EXACT, Source

_SQUARE_COPIES = 7  # copies of its square matrix that a direct solver holds at its peak
AUTOMATIC: tuple[str, ...] = ("covariance", "dual", "krylov")


class Problem(NamedTuple):
    n_rows: int
    n_columns: int
    n_components: int | None  # None if it depends on the spectrum
    single: bool = False  # whether products can be taken in float32
    n_stored: int | None = None
    random_access: bool = True
    rereadable: bool = True
    on_disk: bool = False
    gpu: bool = False
    vectors_per_pass: int = 0
    small_integers: bool = False
    threaded: bool = True
    compiled: bool = False  # whether the kernels of the extra `fast` multiply it
    flat: bool = False  # whether the spectrum is known to be flat

    @property
    def machine(self) -> Machine:
        return GPU if self.gpu else CPU


class Plan(NamedTuple):
    solver: str
    reason: str
    width: int = 0  # the Krylov block size
    budget: float = math.inf  # the Krylov steps after which a direct solver would have been faster
    on_rows: bool = False  # whether Krylov iterates on ZZᵀ
    step_seconds: float = 0
    compiled: bool = False  # whether Krylov multiplies dense rows with those kernels


_FOR_NARROW = Plan("covariance", "few columns: the covariance matrix is the cheapest to form")
_FOR_RESUMING = Plan("covariance", "its covariance matrix lets the model be updated")


def choose_solver(source: Source, settings: Settings, *, resumable: bool) -> Plan:
    """The solver that a fit starts with."""
    n, d, asked = source.n_rows, source.n_columns, SOLVERS[settings.svd_solver]
    if asked != "auto":
        solver, reason = asked, "it was asked for"
    elif source.vectors_per_pass and d <= WIDEST_EXACT:  # on a cluster, the fewest passes win
        solver = "covariance"
        reason = f"the covariance matrix of {d:,} columns is small enough to merge"
    elif source.vectors_per_pass:
        solver = "krylov"
        reason = f"{n:,} rows × {d:,} columns are too wide for a covariance matrix"
    elif d <= min(NARROW, max(n, NARROW // 3)):
        return _FOR_NARROW
    elif resumable and d <= min(n, WIDEST_EXACT):
        return _FOR_RESUMING
    else:
        return plan_for(source, settings, AUTOMATIC)
    return plan_for(source, settings, (solver,))._replace(reason=reason)


def plan_for(source: Source, settings: Settings, allowed: tuple[str, ...]) -> Plan:
    """The fastest of the `allowed` solvers for `source`."""
    n, d = source.n_rows, source.n_columns
    problem = Problem(
        n_rows=n,
        n_columns=d,
        n_components=min(n, d) if settings.n_components in (None, "mle") else settings.fixed_count,
        single=source.precision == "float32",
        n_stored=source.n_stored,
        random_access=source.random_access,
        rereadable=source.rereadable,
        on_disk=source.on_disk,
        gpu=on_gpu(source.prototype),
        vectors_per_pass=source.vectors_per_pass,
        small_integers=source.small_integers,
        threaded=source.threaded or not source.random_access,
    )
    is_large = n * d * usual_steps(_count(problem), 16) >= fast.DENSE_CELLS
    if (source.n_stored or is_large) and source.suits_kernels and fast.is_installed():
        problem = problem._replace(compiled=True)
    return plan(problem, memory_for(64 * max(n, d) ** 2, source.prototype), allowed)


def plan(problem: Problem, memory: float, allowed: tuple[str, ...]) -> Plan:
    """The fastest of the `allowed` solvers that fits in `memory` bytes."""
    n, d = problem.n_rows, problem.n_columns
    shape = f"{n:,} rows × {d:,} columns"
    possible = [solver for solver in allowed if _obstacle(problem, solver, memory) is None]
    if not possible:
        raise _obstacle(problem, allowed[0], memory)  # type: ignore[misc]
    costs = {solver: _COSTS[solver](problem) for solver in possible}
    solver = min(possible, key=costs.__getitem__)
    reason = f"{shape}: {_WHY[solver]}" if len(possible) > 1 else f"{shape}: no other solver fits"
    if solver != "krylov":
        return Plan(solver, reason)
    flat = problem._replace(flat=True)  # as it is if Krylov stalls
    direct = min((_COSTS[other](flat) for other in possible if other != solver), default=math.inf)
    step = _step(problem)
    compiled = problem.compiled and problem.n_stored is None
    return Plan(solver, reason, _width(problem), direct / step, _on_rows(problem), step, compiled)


def _obstacle(problem: Problem, solver: str, memory: float) -> Exception | None:
    n, d = problem.n_rows, problem.n_columns
    if solver != "covariance" and not problem.rereadable:
        return ValueError(f"The {solver} solver reads the rows twice, and these come only once.")
    if solver == "dual" and not problem.random_access:
        return ValueError(
            f"The dual solver needs the data as one array. Use {argument('svd_solver', 'auto')}."
        )
    side = {"covariance": d, "dual": n, "svd": math.sqrt(min(n, 2 * d) * d), "krylov": 0}[solver]
    if (needed := 8 * _SQUARE_COPIES * side**2) > memory:
        return MemoryError(
            f"The {solver} solver would take {needed / 2**30:,.1f} GiB of memory for {n:,} rows × "
            f"{d:,} columns, and there are {memory / 2**30:,.1f} GiB. Use "
            f"{argument('svd_solver', 'auto')} and ask for fewer components with "
            f"{parameter('n_components')}."
        )
    return None


def _cells(problem: Problem) -> float:
    return problem.n_rows * problem.n_columns if problem.n_stored is None else problem.n_stored


def _count(problem: Problem) -> int:
    return min(problem.n_rows, problem.n_columns, problem.n_components or 100)


def _direct(problem: Problem, side: int, length: int) -> float:
    """The cost of forming and solving a Gram matrix of `side` vectors of `length` entries."""
    cells, count, machine = _cells(problem), _count(problem), problem.machine
    if cells >= gram_density() * side * length:
        flop = machine.flop / (6 if problem.small_integers else 2 if problem.single else 1)
        gram = side * length * (side * flop + machine.cell * (1 if problem.n_stored is None else 3))
    elif problem.compiled:  # its updates miss the cache more often in a larger matrix
        gram = (COMPILED_GRAM_TERM * (1 + side / 4000) * cells / length + 5 * machine.cell) * cells
    else:
        gram = (SPARSE_GRAM_TERM * cells / length + 25 * machine.cell) * cells
    iterating = machine.iterating(side, count) * (FLAT_STEPS if problem.flat else 1)
    solving = min(iterating, machine.solving(side, count, problem.single))
    return gram + 15 * side**2 * machine.cell + solving


def _covariance(problem: Problem) -> float:
    return _direct(problem, problem.n_columns, problem.n_rows)


def _dual(problem: Problem) -> float:
    lift = _product(problem, _count(problem)) + 3 * problem.machine.step
    return _column_statistics(problem) + _direct(problem, problem.n_rows, problem.n_columns) + lift


def _krylov(problem: Problem) -> float:
    count, width = _count(problem), _width(problem)
    steps = usual_steps(count, width) * (1 if problem.single else 1.15)
    if _size(problem) <= basis_capacity(count, width) + width:  # it multiplies a whole basis
        steps = max(steps, 2 * _size(problem) / width)
    checks = 2 * check_seconds(steps * width)
    iterating = (steps * _step(problem) + checks) * (1 if problem.n_components else 3)
    return _column_statistics(problem) + iterating


def _svd(problem: Problem) -> float:
    n, d = problem.n_rows, problem.n_columns
    return (
        8 * n * d * min(n, d) * problem.machine.flop + 4 * problem.machine.eigh[0] * min(n, d) ** 3
    )


def _column_statistics(problem: Problem) -> float:
    return _cells(problem) * problem.machine.cell * (1.25 if problem.n_stored is None else 6)


def _product(problem: Problem, width: int) -> float:
    """The cost of one product of the data with `width` vectors."""
    machine, cells = problem.machine, _cells(problem)
    if problem.gpu:
        return cells * max(machine.cell / 2, 2 * width * machine.flop / (1 + problem.single))
    if problem.n_stored is not None:
        entry = SPARSE_ENTRY * (8 + width) / (COMPILED_SPARSE_GAIN if problem.compiled else 1)
        cost = cells * entry + problem.n_rows * width * 2 * machine.cell
    else:
        is_cached = problem.n_columns * width <= 80_000 and not _on_rows(problem)
        cost = cells * machine.flop * ((16 if is_cached else 36) + 3.2 * width)
        cost *= (0.7 if problem.single else 1) / (COMPILED_DENSE_GAIN if problem.compiled else 1)
    return cost * (1 if problem.threaded else 1.5)


def _step(problem: Problem) -> float:
    width, machine = _width(problem), problem.machine
    basis = _size(problem) * (2 * _count(problem) + 6 * width)
    orthogonalize = basis * machine.flop * (130 + 10 * width)
    converting = machine.cell / 2 if problem.small_integers else 0
    if problem.on_disk:
        converting = STORED_CELL * machine.cell * (1 + _on_rows(problem))
    reading = _cells(problem) * (converting if problem.random_access else machine.fetch)
    waits = machine.step * (3 if problem.threaded else 2)
    return 2 * _product(problem, width) + orthogonalize + reading + waits


def _size(problem: Problem) -> int:
    """The length of a Krylov vector."""
    return problem.n_rows if _on_rows(problem) else problem.n_columns


def _width(problem: Problem) -> int:
    """The Krylov block size. Dense products are memory-bound, so more vectors are almost free."""
    count = _count(problem)
    if not problem.random_access:
        return problem.vectors_per_pass or max(32, 2 * count)
    if problem.n_stored is not None:
        return 4 if count < 8 else 16 if count >= 48 and problem.compiled else 8
    if problem.compiled:
        is_roomy = problem.n_columns > 2 * basis_capacity(count, 16)
        return 16 if is_roomy and (problem.single or count >= 4) else 8
    return problem.machine.width(count, 8 if count < 60 else 16)


def _on_rows(problem: Problem) -> bool:
    is_fused = problem.compiled and problem.n_stored is None
    return problem.random_access and not is_fused and 2 * problem.n_rows <= problem.n_columns


_COSTS = {"covariance": _covariance, "dual": _dual, "krylov": _krylov, "svd": _svd}
_WHY = {
    "covariance": "the covariance matrix of the columns is the cheapest to form",
    "dual": "the Gram matrix of the rows is the cheapest to form",
    "krylov": "a few passes cost less than a Gram matrix",
    "svd": "nothing is squared",
}
