"""The versioned state that the pickle of a sampler or a sketch holds.

A pickle must load in later releases, so it names no private module or attribute. Each class sets
its `__module__` to its public package, and its state is one dict:

- `"version"` is the version of the state's layout.
- The class's *fields* are plain values, under names that never change.
- The instance's other *attributes*, such as those of a user's subclass, keep their own names. So a
  subclass can edit the state in its own `__getstate__`, as it could with Python's default state.
- `"clashing_attributes"` holds the attributes whose names the state has already used.

Every later version must keep `"version"` and `"clashing_attributes"`. The two together tell a
versioned state from the bare attributes that the first releases pickled.
"""

from collections.abc import Collection, Mapping
from types import MemberDescriptorType
from typing import Any

from aliquot._errors import InvalidValueError

_VERSION = 1
_CLASHING = "clashing_attributes"


def pack_state(
    instance: object, fields: Mapping[str, Any], private: Collection[str] = ()
) -> dict[str, Any]:
    """Return the state to pickle: `fields`, and the attributes that are not named in `private`."""
    clashing: dict[str, Any] = {}
    state = {"version": _VERSION, _CLASHING: clashing, **fields}
    for name, value in _as_dict(object.__getstate__(instance)).items():
        if name in private:
            continue
        if name in state:
            clashing[name] = value
        else:
            state[name] = value
    return state


def is_versioned(state: Mapping[str, Any]) -> bool:
    """Return whether `pack_state` made this state, which is not so in the first releases."""
    return "version" in state and _CLASHING in state


def unpack_state(instance: object, state: Any, field_names: Collection[str] = ()) -> dict[str, Any]:
    """Set the attributes that `state` holds on `instance`, and return the fields that are named.

    The state may be unversioned. A version later than this release writes is refused.
    """
    attributes = _as_dict(state)
    clashing = {}
    if is_versioned(attributes):
        version = attributes.pop("version")
        if version > _VERSION:
            raise InvalidValueError(
                f"this {type(instance).__name__} was pickled in version {version} of the format, "
                f"and this release reads up to version {_VERSION}; upgrade aliquot"
            )
        clashing = attributes.pop(_CLASHING)
    fields = {name: attributes.pop(name) for name in field_names}
    for name, value in (attributes | clashing).items():
        _set_attribute(instance, name, value)
    return fields


def _as_dict(state: Any) -> dict[str, Any]:
    """Return a new dict from Python's default state: `None`, a dict, or a pair with the slots."""
    if isinstance(state, tuple):
        attributes, slots = state
        return {**(attributes or {}), **slots}
    return dict(state or {})


def _set_attribute(instance: object, name: str, value: Any) -> None:
    """Set an attribute without the class's `__setattr__`, which a frozen dataclass forbids."""
    is_slot = isinstance(getattr(type(instance), name, None), MemberDescriptorType)
    if is_slot:
        object.__setattr__(instance, name, value)
    else:
        vars(instance)[name] = value
