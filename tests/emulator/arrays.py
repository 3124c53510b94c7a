"""An emulated CuPy array, which refuses to mix with NumPy's, and the functions on it."""

import functools
import inspect
import operator
import types

import numpy as np
import pytest

from emulator import kernels, runtime
from emulator.runtime import current, machine

_METHODS = "all any argmax argmin astype copy cumsum max mean min nonzero repeat sum take tolist"
_VIEWS = "ravel reshape transpose view"
_BINARY = "add sub mul truediv floordiv mod pow lshift rshift and or xor"
_COMPARISONS = "lt le gt ge eq ne"
_TAKE_HOST_ARRAYS = ("asarray", "append")


@functools.cache
def real_cupy():
    return pytest.importorskip("cupy")


class ndarray:
    __module__ = "cupy"
    __array_ufunc__ = None
    __hash__ = None

    def __init__(self, data, device=None):
        if data.dtype.kind not in "biuf":
            raise TypeError(f"CuPy has no arrays of {data.dtype}")
        self.host = data
        self.device = device or runtime.Device(current.devices[-1])

    def __array__(self, *arguments, **keywords):
        raise TypeError("a silent copy to NumPy")

    @property
    def __cuda_array_interface__(self):
        return self.host.__array_interface__

    def __dlpack__(self):
        raise NotImplementedError

    def __dlpack_device__(self):
        return 2, self.device.id

    def __getattr__(self, name):
        if name in ("shape", "dtype", "ndim", "size", "nbytes", "itemsize"):
            return getattr(self.host, name)
        if name in _VIEWS.split():
            return lambda *arguments: self._view(getattr(self.host, name)(*arguments))
        if name in _METHODS.split() and hasattr(real_cupy().ndarray, name):
            return functools.partial(compute, getattr(np.ndarray, name), self)
        raise AttributeError(name)

    @property
    def T(self):
        return self._view(self.host.T)

    def _view(self, data):
        if data.size and not np.may_share_memory(data, self.host):
            on_device(self)
            machine.hold(data)
        return ndarray(data, self.device)

    def get(self):
        machine.downloaded += self.nbytes
        return self.host.copy()

    def set(self, values, stream):
        assert (values.dtype, values.shape) == (self.dtype, self.shape)
        assert values.flags.c_contiguous
        assert on_device(self).flags.c_contiguous
        stream.waiting.append(lambda: np.copyto(self.host, values))

    def __len__(self):
        return len(self.host)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def __getitem__(self, index):
        if isinstance(index, ndarray) and index.dtype == bool and index.ndim < self.ndim:
            raise TypeError("CuPy would spread this mask over every value")
        return self._view(np.asarray(self.host[_index(index)]))

    def __setitem__(self, index, values):
        if isinstance(values, list | tuple):
            raise TypeError("a host sequence assigned to a device array")
        on_device(self)[_index(index)] = on_device(values)


def _index(index):
    """CuPy takes lists and NumPy's arrays as indices."""
    parts = index if isinstance(index, tuple) else (index,)
    return tuple(on_device(part) if isinstance(part, ndarray) else part for part in parts)


def on_device(value):
    """Return what NumPy should be given for an argument, if CuPy would take it."""
    if isinstance(value, np.ndarray):
        raise TypeError("a NumPy array given to the device")
    if isinstance(value, ndarray):
        if value.device.id != current.devices[-1]:
            raise ValueError(f"an array of device {value.device.id} used on {current.devices[-1]}")
        return value.host
    return type(value)(map(on_device, value)) if type(value) in (list, tuple) else value


def compute(function, *arguments, **keywords):
    """Call one of NumPy's functions as CuPy would: with no warnings, and no scalar results."""
    given = [*arguments, *keywords.values()]
    with np.errstate(all="ignore"):
        found = function(*on_device(arguments), **{k: on_device(v) for k, v in keywords.items()})
    return _wrapped(found, given)


def _wrapped(found, given):
    if isinstance(found, tuple):
        return tuple(_wrapped(part, given) for part in found)
    if not isinstance(found, np.ndarray | np.generic):
        return found
    for array in given:
        if isinstance(array, ndarray) and np.may_share_memory(found, array.host):
            return array if found is array.host else ndarray(found, array.device)
    found = np.asarray(found)
    machine.hold(found)
    return ndarray(found)


def _operator(function, reflected=False):
    def method(self, *other):
        if other and type(other[0]) in (list, tuple):
            raise TypeError("a host sequence given to the device")
        return compute(function, *other, self) if reflected else compute(function, self, *other)

    return method


for _name in _BINARY.split():
    setattr(ndarray, f"__r{_name}__", _operator(getattr(operator, f"__{_name}__"), reflected=True))
    setattr(ndarray, f"__i{_name}__", _operator(getattr(operator, f"__i{_name}__")))
for _name in f"{_BINARY} {_COMPARISONS} neg invert abs".split():
    setattr(ndarray, f"__{_name}__", _operator(getattr(operator, f"__{_name}__")))
for _kind in bool, int, float:
    setattr(ndarray, f"__{_kind.__name__}__", lambda self, kind=_kind: kind(self.get()))


class _Function:
    def __init__(self, name):
        self._name = name
        self._numpy = getattr(np, name)
        real = getattr(real_cupy(), name)
        self._signature = inspect.signature(real) if inspect.isfunction(real) else None

    def at(self, array, places, values):
        compute(self._numpy.at, array, places, values)

    def __call__(self, *arguments, **keywords):
        if self._signature:
            self._signature.bind(*arguments, **keywords)
        if keywords.get("kind", "stable") != "stable":
            raise ValueError("CuPy sorts only stably")
        if self._name == "bincount" and (len(arguments) > 1 or "weights" in keywords):
            raise TypeError("a weighted bincount differs from run to run")
        if self._name in _TAKE_HOST_ARRAYS:
            arguments = [_uploaded(a) if i < 2 else a for i, a in enumerate(arguments)]
        found = compute(self._numpy, *arguments, **keywords)
        if self._name == "empty":
            found.host.reshape(-1).view(np.uint8)[:] = 0xAB
        return found


def _uploaded(value):
    if isinstance(value, ndarray) and value.device.id != current.devices[-1]:
        value = value.host
    return _wrapped(value.copy("K"), []) if isinstance(value, np.ndarray) else value


class Namespace(types.ModuleType):
    ndarray = ndarray
    cuda = runtime.cuda

    @staticmethod
    def get_default_memory_pool():
        return runtime.pool

    @staticmethod
    def asnumpy(array):
        return array.get()

    @staticmethod
    def RawModule(*, code, options):
        return kernels.Module(code, options, on_device)

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        real = getattr(real_cupy(), name)
        setattr(self, name, real if isinstance(real, type) else _Function(name))
        return getattr(self, name)
