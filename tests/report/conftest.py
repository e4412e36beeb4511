import pytest

from tests.report.stored import NAMES, hostile, stored


@pytest.fixture(params=NAMES)
def run(request):
    return stored(request.param)


@pytest.fixture(params=NAMES)
def hostile_run(request):
    return hostile(stored(request.param))
