import pytest

from tests.report.stored import JOBS, NAMES, hostile, stored


@pytest.fixture(params=[*NAMES, *JOBS])
def run(request):
    return stored(request.param)


@pytest.fixture(params=[*NAMES, *JOBS])
def hostile_run(request):
    return hostile(stored(request.param))
