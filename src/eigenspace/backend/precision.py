"""The thresholds that depend on the precision of the arithmetic, each with its reason."""

from typing import NamedTuple

# Rounding

# The error of a long BLAS inner product, relative to the product of the two norms.
PRODUCT_ROUNDING = {"float64": 4e-15, "float32": 1e-6}
# Above this fraction of the largest eigenvalue, a solver gives ten digits, or four in float32.
RESOLVED = {"float64": 1e-5, "float32": 2e-3}
# An eigenvalue below this fraction of its `Eigenpairs.along(diagonal)` is rounding noise.
NULL = 1e-13
# The residual of a row inside the model's subspace, relative to the total variance.
ZERO_RESIDUAL = {"float64": NULL, "float32": 1e-10}
# A smaller fraction of a sum is lost to cancellation, if it is found by subtracting the rest.
LEAST_DIFFERENCE = {"float64": 1e-6, "float32": 1e-3}
# Smaller squares are too near underflow to keep their digits.
SMALLEST_SQUARE = {"float64": 1e-304, "float32": 1e-28}
# The asymmetry that rounding can give a kernel matrix, relative to its largest entry.
KERNEL_ASYMMETRY = {"float64": 1e-7, "float32": 1e-4}

# When the mean can be subtracted from a product, which saves shifting every row

# In a product with vectors: a mean within this many standard deviations of zero.
SHIFTLESS_STDS = {"float64": 100.0, "float32": 30.0}
# In a Gram matrix: ‖mean‖² of at most this many times the total variance.
SHIFTLESS_VARIANCES = {"float64": 50.0, "float32": 2.0}
# In a score: terms of at most this many times its standard deviation.
SCORE_CANCELLATION = {"float64": 2000.0, "float32": 200.0}

# Float32 sums of repeated values

ONE_SIDED = 5e-5  # 3 × the error of a float32 sum of equal terms: column errors add up
ALIKE = 2e-4  # terms closer than this fraction of their mean round alike in a running sum

# Cancellation in float64

NEAR_ZERO = 1000.0  # a column with a smaller mean² / variance needs no shift
NEAR_ZERO_STRICT = 16.0  # likewise, with its rounding kept below `NULL`
KERNEL_NEAR_ZERO = 16.0  # likewise for ‖median‖² over the squared spread of the rows
DISTANCE_CANCELLATION = 512.0  # the limit on γ‖z‖², the size of a squared distance's terms
NYSTROM_AMPLIFICATION = 2e4  # the most that whitening may amplify the moments' rounding
SOLVER_ROUNDING = 1e-15  # the error of a dense eigensolver, relative to the largest eigenvalue
AS_MEASURED = 1e-12  # the relative error up to which an eigenvalue is not computed again
EXPLAINED = 1e-20  # a column with less than this fraction of its variance left counts as zero

# Iteration


class Tolerance(NamedTuple):
    value: float  # relative error of an eigenvalue
    angle: float  # error of an eigenvector, in radians


# For PCA. In float32 it is tighter than the contract, so as not to affect the rule for signs,
# which sees ties within 1e-3.
TOLERANCES = {
    "float64": Tolerance(value=1e-9, angle=1e-6),
    "float32": Tolerance(value=1e-4, angle=3e-4),
}
# Where iteration replaces a dense solver, and must be as accurate.
TIGHT = {
    "float64": Tolerance(value=1e-12, angle=1e-7),
    "float32": Tolerance(value=1e-7, angle=1e-5),
}
# Tighter than the contract, so that the scores of the training rows match their eigenvectors.
KERNEL_TOLERANCES = {"float64": Tolerance(value=1e-9, angle=1e-8), "float32": TIGHT["float32"]}
# A sample can give exact eigenvectors that are not the leading ones, which would converge at once.
# Adding this much noise delays that until the random rows have found any larger eigenvalue.
GUESS_NOISE = {"float64": 0.01, "float32": 0.1}
