"""Which hosts are patched: those that any open block of `enable` names."""

import importlib
import threading
from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager
from functools import partial
from types import ModuleType
from typing import Any

from aliquot._errors import PluginError
from aliquot._locks import hold_over_fork
from aliquot._routing import environment
from aliquot._routing.environment import Target
from aliquot._routing.patches import Patches
from aliquot._routing.pools import patch_joblib, patch_spawn
from aliquot._routing.record import current_record

_lock = hold_over_fork(threading.RLock())
_blocks: list["_Block"] = []
_patches: dict[Target, Patches] = {}
_for_pools = Patches()


class _Block(AbstractContextManager[None]):
    """One call of an `enable`, which holds until it is closed as a `with` block, or disabled."""

    def __init__(
        self, targets: Collection[Target], options: Mapping[str, Any] | None, is_strict: bool
    ) -> None:
        self.targets = set(targets)
        self.options = options
        self.is_strict = is_strict

    def __enter__(self) -> None:
        return None

    def __exit__(self, *error: object) -> None:
        with _lock:
            self.targets.clear()
            _apply()


def enable(*, strict: bool = False) -> AbstractContextManager[None]:
    """Have aliquot take over the calls of every installed host, such as XGBoost and Lance.

    It holds for the whole process and for the workers that it starts from now on, until
    `disable()` or the end of a `with` block. A host is patched when the program imports it.
    With `strict`, a call that would be left to its host raises `AliquotError`.
    """
    return switch_on(environment.installed_targets(), is_strict=strict)


def disable() -> None:
    """Undo every `enable`. What another library has patched since stays as it is."""
    switch_off(list(_patches))


def load_ipython_extension(shell: object) -> None:
    """`%load_ext aliquot` calls this."""
    enable()


def unload_ipython_extension(shell: object) -> None:
    disable()


def switch_on(
    targets: Collection[Target], options: Mapping[str, Any] | None = None, is_strict: bool = False
) -> AbstractContextManager[None]:
    """Patch these targets. The latest `options` for a target are given to each of its calls.

    Options cannot be sent to a worker, so a block that has any holds for this process alone.
    """
    block = _Block(targets, options, is_strict)
    with _lock:
        _blocks.append(block)
        _apply()
    return block


def switch_off(targets: Collection[Target]) -> None:
    with _lock:
        for block in _blocks:
            block.targets.difference_update(targets)
        _apply()


def _apply() -> None:
    """Bring the patches, and what workers are told, in line with the open blocks."""
    _blocks[:] = [block for block in _blocks if block.targets]
    wanted = {target for block in _blocks for target in block.targets}
    for target in _patches.keys() - wanted:
        _patches.pop(target).undo()
    for target in sorted(wanted):
        if target not in _patches:
            _patches[target] = Patches(target.plugin.partition(".")[0])
            _patches[target].when_imported(target.host, partial(_patch, target, _patches[target]))
        blocks = [block for block in _blocks if target in block.targets]
        given = [block.options for block in blocks if block.options is not None]
        _patches[target].options = given[-1] if given else {}
        _patches[target].is_strict = any(block.is_strict for block in blocks)
    _tell_workers([block for block in _blocks if not block.options])


def _patch(target: Target, patches: Patches, host: ModuleType) -> None:
    """Have a plugin patch its host."""
    from aliquot._plugins.loading import new_manager

    manager = new_manager()
    manager.register(importlib.import_module(target.plugin))
    if not manager.hook.aliquot_enable.get_hookimpls():
        raise PluginError(
            f"{target.plugin} has no hook aliquot_enable, or imports its host before it defines it"
        )
    manager.hook.aliquot_enable(host=host, patches=patches)


def _tell_workers(blocks: list[_Block]) -> None:
    targets = {target for block in blocks for target in block.targets}
    is_strict = any(block.is_strict for block in blocks)
    environment.export(targets, is_strict, current_record().address)
    _for_pools.undo()
    if targets:
        _for_pools.when_imported("joblib", partial(patch_joblib, _for_pools))
        _for_pools.when_imported("multiprocessing.spawn", partial(patch_spawn, _for_pools))
