import os
import signal

os.environ.setdefault("SCIPY_ARRAY_API", "1")  # or scikit-learn skips one of its estimator checks
os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", DO_NOT_TRACK="true", ORT_DISABLE_TELEMETRY="1")
# Idle BLAS threads spin, and on few cores those of NumPy and SciPy starve each other.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "12")
# A shell's background job ignores Ctrl-C, and the tests of it would wait for ever.
signal.signal(signal.SIGINT, signal.default_int_handler)
