"""The sizes and costs that are chosen for speed, each with its reason.

Costs are rough seconds on a two-core CPU or a data-centre GPU. Only their ratios matter. The sizes
that belong to one product stand beside it in this folder.
"""

from typing import NamedTuple

# Blocks of a matrix in memory

VIEW_CELLS = 1 << 25  # a view is free, and is split only to keep Ctrl-C responsive
COPY_CELLS = 1 << 21  # a block that may be a copy, as from a table or a sparse matrix
GPU_VIEW_CELLS = 1 << 34  # each block makes the GPU wait for the host, and tiles bound the memory
UPLOAD_CELLS = 1 << 24  # enough to fill the bus, with two blocks in pinned memory
MIN_COLUMNAR_ROWS = 128  # per block, if each column is fetched separately
WIDE_TABLE = 500  # columns from which converting a table costs as much as a pass
CSC_VECTORS = 32  # above this, threads over rows repay a conversion from CSC to CSR

# Rows that are not in memory

SMALL_CELLS = 1 << 22  # up to here, they are read once and held
HELD_ENTRIES = 1 << 25  # likewise for sparse rows, which then take 256 MB
LARGEST_READ = 1 << 27  # bytes, even if the chunks on disk are larger
READING_BOUND = 600  # columns; up to this width, reading needs the cores more than BLAS does
GRAM_SLAB = 640  # columns read at a time for a Gram matrix of the rows; a whole tile of SYRK
STORED_CELL = 3  # reading a cell from the page cache costs as much as this many passes over it

# Threads

CELLS_PER_THREAD = 1 << 19  # less work does not repay waking a thread
CELLS_PER_ENTRY = 4  # a sparse entry costs as much as this many dense cells
TERMS_PER_CELL = 20  # and a cell as much as this many terms of a product
CELLS_OF_ALL_THREADS = 1 << 27  # bounds the memory of their blocks together
SMALL_MODEL = 1 << 16  # cells; up to this size BLAS may run the product on one thread

# Summaries

UNSAMPLED_CELLS = 1 << 17  # up to here, a pilot sample costs more than shifting every row
UNSAMPLED_ROWS = 256  # up to here, any row is near enough to the mean to serve as the origin
FOLDED_COLUMNS = 16  # shorter rows are concatenated to fill a SIMD register
FOLDED_ROWS = 20_000  # from which that repays its second product
BATCH_ROWS, GPU_BATCH_ROWS = 4096, 65_536  # of a stream; an update of a GPU waits for the host
DIRECT_UPDATE_ROWS = 32  # up to here, adding to the scatter beats a summary and a merge
WARM_START_FROM = 128  # columns; with fewer, solving from scratch is as fast

# Eigensolvers

VERY_FEW = 16  # bisection is fastest for at most 1/VERY_FEW of the eigenpairs
LEAST_SINGLE = 400  # the size from which float32 is worth the risk of a second solve
SOON_SOLVED = 600  # the size up to which a few eigenpairs take half as long as all
NEVER_THREADED = 25  # the size up to which LAPACK uses plain QR iteration, and wakes no thread
QUICKER_ON_HOST = 160  # the size up to which launch latency dominates a GPU eigensolver
SAMPLED_START_ROWS = 20_000  # from which a start from a sample saves more than it costs
NARROW = 192  # columns up to which the covariance solver is always fastest for tall data
FLAT_STEPS = 2.5  # the factor on the usual number of Krylov steps, if the spectrum is flat

# Sparse products, and the extra `fast`

SPARSE_ENTRY = 0.075e-9  # seconds per stored entry, for each of 8 more than the number of vectors
SPARSE_GRAM_TERM = 3e-9  # seconds per product of two stored entries
COMPILED_GRAM_TERM = 0.28e-9  # likewise
COMPILED_SPARSE_GAIN, COMPILED_DENSE_GAIN = 2.7, 1.7  # in a product with a few vectors

# Kernels

TILE_SIDE = 352  # a square tile stays in cache, and BLAS multiplies it by 8 vectors unpacked
GPU_TILE_SIDE = 4096  # large enough to amortize a kernel launch
KERNEL_WORK_PER_THREAD = 2e7  # multiply-adds; an `exp` costs about 50
UNTILED_KERNEL_ROWS = 1100  # up to here, the loop over tiles costs more than the products
WIDEST_AUGMENTED = 1024  # columns up to which two more are cheaper than two additions
ROWS_PER_STEP = 12  # a dense solve costs one Krylov step for this many rows
LANDMARK_BATCH = 512  # rows that make an update of the summary worthwhile


class Machine(NamedTuple):
    flop: float  # per operation of a float64 matrix product
    cell: float  # per element of an elementwise pass
    fetch: float  # per element read from a file or sent over the bus
    step: float  # the fixed overhead of one Krylov step
    eigh: tuple[float, float, float]  # coefficients of size³, size² and size

    def width(self, count: int, on_host: int) -> int:
        """The Krylov block size. On a GPU, extra vectors are almost free and steps are not."""
        return min(max(32, count), 128) if self is GPU else on_host

    def stepping(self, size: int) -> float:
        """The cost of one Krylov step on a matrix in memory."""
        return self.step + self.cell * size**2

    def iterating(self, size: int, count: int) -> float:
        """The cost of `count` eigenpairs by Lanczos, including the convergence checks."""
        width = self.width(count, 8)
        steps = usual_steps(count, width)
        return 1.3 * steps * self.stepping(size) + 2.5 * check_seconds(steps * width)

    def solving(self, size: int, count: int, single: bool = False) -> float:
        """The cost of `count` eigenpairs by LAPACK."""
        cube, square, unit = self.eigh
        whole = ((cube * size + square) * size + unit) * size
        single &= size >= LEAST_SINGLE
        if self is GPU or not reducing_pays(size, count, single):
            return whole
        return whole * (0.45 if count <= size / VERY_FEW else 0.75) * (0.5 if single else 1)

    def iterating_pays(self, size: int, count: int, single: bool = False) -> bool:
        return self.iterating(size, count) < self.solving(size, count, single)


CPU = Machine(flop=1 / 160e9, cell=0.4e-9, fetch=10e-9, step=0.15e-3, eigh=(7e-11, 2e-8, 0))
# From data sheets: products are cheap, but a dense eigensolver launches many small kernels.
GPU = Machine(flop=1 / 40e12, cell=8e-12, fetch=0.5e-9, step=1e-3, eigh=(1e-12, 2e-9, 1e-5))


def reducing_pays(size: int, count: int, single: bool = False) -> bool:
    """Whether computing only `count` eigenpairs of a NumPy matrix beats computing all."""
    return size >= 128 and count <= size / (2 if single else 4)


def usual_steps(count: int, width: int) -> float:
    """The typical number of Krylov steps when the eigenvalues decay as 1/i."""
    return 7 + 3 * count / width


def check_seconds(size: float) -> float:
    """The cost of a convergence check: Rayleigh-Ritz on `size` basis vectors, on the host."""
    return 1e-4 + 5.5e-8 * size**2
