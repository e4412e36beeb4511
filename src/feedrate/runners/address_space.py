"""Load the controller's numerical libraries under a limit on its address space (`ulimit -v`).

numpy and scipy each bring an OpenBLAS, which reserves a buffer for every core as it is loaded.
Where it cannot, it ends the process, or retries for ever and is deaf to Ctrl-C.
"""

import importlib
import mmap
import os
import resource

from feedrate.agent.errors import UsageError

# With one thread each, the two map about two thirds of this.
NEEDED_BYTES = 300_000_000
_THREADS = "OPENBLAS_NUM_THREADS"


def load_numerics() -> None:
    """Only for the command line: in a caller's process, the libraries' threads are not ours."""
    limit_bytes, _ = resource.getrlimit(resource.RLIMIT_AS)
    if limit_bytes == resource.RLIM_INFINITY:
        return
    try:
        mmap.mmap(-1, NEEDED_BYTES).close()
    except OSError:
        raise UsageError(
            f"Memory is limited to {limit_bytes / 1e6:,.0f} MB, which leaves less than the "
            f"{NEEDED_BYTES / 1e6:,.0f} MB that feedrate needs. Raise the limit with ulimit -v."
        ) from None
    given = os.environ.get(_THREADS)
    os.environ[_THREADS] = "1"
    try:
        importlib.import_module("scipy.special")
    finally:
        # The trials get the user's own value.
        if given is None:
            del os.environ[_THREADS]
        else:
            os.environ[_THREADS] = given
