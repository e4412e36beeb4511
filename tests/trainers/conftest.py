import multiprocessing
import os

import pytest

from tests.cli.conftest import shell  # noqa: F401

# Before any of the libraries is imported, and for every process that a test starts.
os.environ.update(
    GLOO_SOCKET_IFNAME="lo",
    HF_HUB_DISABLE_TELEMETRY="1",
    LITDATA_DISABLE_VERSION_CHECK="1",
)

# `make test` names this folder in the one environment that has torchvision.
collect_ignore = ["torchvision"]


@pytest.fixture
def forking():
    """Python 3.14 starts workers by forkserver, which cannot find the classes of a test."""
    before = multiprocessing.get_start_method(allow_none=True)
    multiprocessing.set_start_method("fork", force=True)
    yield
    multiprocessing.set_start_method(before, force=True)
