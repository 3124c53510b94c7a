import pytest

import aliquot


@pytest.fixture(scope="session")
def plain():
    return aliquot.backends.Backend()


@pytest.fixture(scope="session")
def cpu():
    return aliquot.Registry.default().backend("cpu")


@pytest.fixture(scope="session", params=["plain", "cpu"])
def backend(request):
    return request.getfixturevalue(request.param)
