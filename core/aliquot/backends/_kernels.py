"""The base of every class of kernels."""

from contextlib import AbstractContextManager
from typing import Any, TypeAlias

from aliquot.backends._checks import check_arguments

Array: TypeAlias = Any
"""An array on a backend's device."""


class Kernels:
    """The kernels of one topic, as a part of a `Backend`, which supplies the members below.

    Each public kernel that a subclass defines is wrapped in the check of its arguments. A private
    kernel checks nothing and is free to change. Its caller enters `active()`.
    """

    xp: Any

    def __init_subclass__(cls) -> None:
        check_arguments(cls)

    def active(self) -> AbstractContextManager[None]:
        raise NotImplementedError

    def to_device(self, values: Any, dtype: Any = None) -> Array:
        raise NotImplementedError
