import gc
import sys

import pytest
from hypothesis import settings
from numba.core.dispatcher import Dispatcher

import aliquot
import emulator
from aliquot._compiling import native as native_kernels
from aliquot._jit import native
from aliquot._jit.numba_cache import KernelCache
from aliquot.backends._cpu._signatures import SIGNATURES
from aliquot.backends._cuda import CudaBackend
from aliquot.backends._cuda._device import Device
from emulator.arrays import real_cupy

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=60)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="fail, and do not skip, without a GPU")
    parser.addoption("--no-pool", action="store_true", help="allocate each GPU array by itself")


def pytest_itemcollected(item):
    """What needs a server, an install or the emulator is no part of the quick tier."""
    words = "clusters/", "test_s3", "test_outside_plugin", "test_cuda", "emulated"
    if any(word in item.nodeid for word in words):
        item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session", autouse=True)
def aliquot_compile_knows_every_kernel_that_the_tests_use():
    yield
    listed = {f"{kernel.name}.{kernel.takes.__name__}" for kernel in native_kernels.ALL}
    assert {key for key in native._loaded if key.startswith(("_trees.", "_jit."))} <= listed
    met = {
        (kernel, signature)
        for name, module in list(sys.modules.items())
        if name.startswith("aliquot")
        for kernel in vars(module).values()
        if isinstance(kernel, Dispatcher) and isinstance(kernel._cache, KernelCache)
        for signature in kernel.signatures
    }
    assert met <= set(SIGNATURES)


@pytest.fixture(scope="session")
def emulated():
    """The CUDA backend on the second device of the emulator, which is not the current one."""
    return CudaBackend(Device(emulator.cupy, 1))


@pytest.fixture(scope="session")
def cuda(request):
    try:
        backend = aliquot.Registry.default().backend("cuda")
    except aliquot.UnavailableError as error:
        (pytest.fail if request.config.getoption("gpu") else pytest.skip)(str(error))
    if request.config.getoption("no_pool"):
        backend.xp.cuda.set_allocator(None)
    return backend


@pytest.fixture(scope="session", params=["emulated", "cuda"])
def gpu(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def machine(monkeypatch):
    """Let `device="cuda"` find the emulator, and return its memory and its record of launches."""
    real_cupy()
    monkeypatch.setitem(sys.modules, "cupy", emulator.cupy)
    for index in 0, 1:  # their first use runs every kernel
        CudaBackend(index)
    gc.collect()
    emulator.machine.reset()
    yield emulator.machine
    emulator.machine.reset()
