"""`enable` and `disable`. A host is patched for as long as any call of `enable` names it."""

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
_pool_patches = Patches()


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

    This holds for the whole process and for the workers that it starts from now on, until
    `disable()` or the end of a `with` block. A host is patched when the program imports it.
    With `strict`, a call that would be left to its host raises `AliquotError`.
    """
    return switch_on(environment.installed_targets(), is_strict=strict)


def disable() -> None:
    """Undo every `enable`. What another library has patched since stays as it is."""
    switch_off(list(_patches))


def load_ipython_extension(shell: object) -> None:
    """Enable aliquot. IPython calls this for `%load_ext aliquot`."""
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
    """Undo the patches of these targets, whichever blocks have named them."""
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
        _update_patches(target)
    _tell_workers([block for block in _blocks if not block.options])


def _update_patches(target: Target) -> None:
    """Patch a target if it is new, and give it the options and the strictness of its blocks."""
    if target not in _patches:
        plugin_package, _, _ = target.plugin.partition(".")
        new_patches = Patches(log=plugin_package)
        _patches[target] = new_patches
        new_patches.when_imported(target.host, partial(_patch, target, new_patches))
    patches = _patches[target]
    blocks = [block for block in _blocks if target in block.targets]
    given_options = [block.options for block in blocks if block.options is not None]
    patches.options = given_options[-1] if given_options else {}
    patches.is_strict = any(block.is_strict for block in blocks)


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
    """Have the workers that start from now on follow these blocks."""
    targets = {target for block in blocks for target in block.targets}
    is_strict = any(block.is_strict for block in blocks)
    environment.export(targets, is_strict, current_record().address)
    _pool_patches.undo()
    if targets:
        _pool_patches.when_imported("joblib", partial(patch_joblib, _pool_patches))
        _pool_patches.when_imported("multiprocessing.spawn", partial(patch_spawn, _pool_patches))
