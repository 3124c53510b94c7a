"""The cache of a kernel that Python calls with arrays."""

import hashlib
import pickle
import sys
from typing import Any

from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys
from numba.core.serialize import dumps

from aliquot._jit.cache import announce_compiling, load_code, store_code


class KernelCache(NullCache):  # type: ignore[misc]
    """Stores a file with a checksum for each signature, beside the files of the native kernels.

    Numba's own cache notices no change to a helper in another file, reads no folder that it cannot
    write, and first imports all that it needs to compile, which takes a second.
    """

    def __init__(self, function: Any) -> None:
        self._name = f"{function.__module__}.{function.__qualname__}".removeprefix("aliquot.")

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)
        code = load_code(self._file_name(signature, context))
        if code is None:
            announce_compiling()
            return None
        return CompileResult._rebuild(context, *pickle.loads(code))

    def save_overload(self, signature: Any, compiled: Any) -> None:
        file_name = self._file_name(signature, compiled.target_context)
        store_code(file_name, dumps(compiled._reduce()))

    def _file_name(self, signature: Any, context: Any) -> str:
        argument_types = [str(argument) for argument in signature]
        processor = context.codegen().magic_tuple()
        key = argument_types, processor, sys.version_info[:2]
        digest = hashlib.blake2b(repr(key).encode(), digest_size=8).hexdigest()
        return f"{self._name}.{digest}.nbc"
