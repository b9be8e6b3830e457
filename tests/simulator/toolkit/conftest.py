import pytest

from dares.shared.data.splits import leave_k_out
from dares.testing import recommenders


@pytest.fixture(scope="session")
def tastes():
    return recommenders.tastes()


@pytest.fixture(scope="session")
def split(tastes):
    return leave_k_out(tastes, 1)
