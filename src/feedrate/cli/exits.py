"""Exit codes. Scripts rely on them."""

CASE_FAILED = 1
BAD_USAGE = 2
GATE_FAILED = 3
INTERRUPTED = 130
