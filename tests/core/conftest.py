import numpy as np
import pytest

import aliquot


@pytest.fixture(scope="session")
def plain():
    return aliquot.backends.Backend()


@pytest.fixture(scope="session")
def cpu():
    return aliquot.Registry.default().backend("cpu")


@pytest.fixture(scope="session", params=["plain", "cpu", "emulated", "cuda"])
def backend(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def kernels(backend):
    return FromTheHost(backend)


class FromTheHost:
    """A backend's kernels, taking and returning NumPy arrays."""

    def __init__(self, backend):
        self._backend = backend

    def __getattr__(self, name):
        def call(*arguments, **keywords):
            keywords = {name: self._up(value) for name, value in keywords.items()}
            return self._down(getattr(self._backend, name)(*self._up(arguments), **keywords))

        return call

    def _up(self, value):
        if isinstance(value, tuple):
            return getattr(value, "_make", tuple)(map(self._up, value))
        return self._backend.to_device(value) if isinstance(value, np.ndarray) else value

    def _down(self, value):
        if isinstance(value, tuple):
            return getattr(value, "_make", tuple)(map(self._down, value))
        return self._backend.to_host(value)
