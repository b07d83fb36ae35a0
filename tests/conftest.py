import os

os.environ.setdefault("SCIPY_ARRAY_API", "1")  # or scikit-learn skips one of its estimator checks
# Idle BLAS threads spin, and on few cores those of NumPy and SciPy starve each other.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "12")
