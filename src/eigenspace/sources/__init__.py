"""Sources: in-memory inputs and the interface through which solvers read validated row blocks."""
