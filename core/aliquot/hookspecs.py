"""The hooks that a plugin may implement. Each is optional.

A plugin is a module or an object whose hooks are marked with `aliquot.hookimpl`. An installed
package names its plugin with an entry point in the group `aliquot`. That module is imported
whenever aliquot starts work, so it should import its heavy parts inside its factories.

pluggy's options hold. `tryfirst` and `trylast` order the calls, and settle who has a name that two
plugins offer. A `wrapper` is given the list of answers, or for `aliquot_open_source` the one.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

import pluggy

if TYPE_CHECKING:
    from types import ModuleType

    import click

    from aliquot._plugins.events import Event
    from aliquot._routing.patches import Patches
    from aliquot.backends import Backend
    from aliquot.candidates._protocol import CandidateSampler
    from aliquot.cluster._protocol import Clusterer
    from aliquot.quantiles._protocol import Sketcher
    from aliquot.rows._protocol import RowSampler
    from aliquot.sources._source import Source

hookimpl = pluggy.HookimplMarker("aliquot")
_hookspec = pluggy.HookspecMarker("aliquot")


@_hookspec
def aliquot_requires() -> Mapping[str, str]:
    """Name the modules that the plugin needs, as `{module: command that installs it}`.

    While one is missing the plugin is listed as unavailable. It hears no events, and asking for
    anything that it offers is an error that says what to install. It cannot be wrapped.
    """


@_hookspec
def aliquot_backends() -> Mapping[str, Callable[..., Backend]]:
    """Offer devices, as `{name: factory}`.

    `device="name"` calls `factory()`, and `device="name:1"` calls `factory(1)`. A factory whose
    device does not work raises `UnavailableError`, with the reason. A factory that is a subclass
    of `Backend` can also be chosen by `"auto"`, through its `priority` and `device_of`.
    """


@_hookspec
def aliquot_row_samplers() -> Mapping[str, Callable[[], RowSampler]]:
    """Offer row samplers, as `{name: factory}`. `sampler="name"` calls `factory()`."""


@_hookspec
def aliquot_candidate_samplers() -> Mapping[str, Callable[..., CandidateSampler]]:
    """Offer candidate samplers, as `{name: factory}`.

    `Registry.candidate_sampler("name", ...)` calls `factory(...)` with the arguments that follow.
    """


@_hookspec
def aliquot_sketchers() -> Mapping[str, Callable[..., Sketcher]]:
    """Offer sketchers, as `{name: factory}`.

    `sketcher="name"` calls `factory(eps=, missing=, device=)`, with a `Backend` as the device.
    """


@_hookspec
def aliquot_clusterers() -> Mapping[str, Callable[[], Clusterer]]:
    """Offer ways to train an index's centroids, as `{name: factory}`.

    `clusterer="name"` calls `factory()`.
    """


@_hookspec(firstresult=True)
def aliquot_open_source(data: object, columns: Sequence[str | int] | None) -> Source | None:
    """Return a `Source` of `data`, or `None` to pass. The first answer wins; built-ins are last.

    `columns` are all that will be read, or `None` if any may be; the source may have more. Raise
    an `AliquotError` for data that is yours and cannot be read.
    """


@_hookspec
def aliquot_commands() -> Sequence[click.Command]:
    """Offer sub-commands of `aliquot`.

    An `AliquotError` that a command raises is printed as one line, with exit status 2.
    """


@_hookspec
def aliquot_enable(host: ModuleType, patches: Patches) -> None:
    """Take over the calls of `host`, a module that the program has imported, through `patches`.

    The plugin names each of its hosts with an entry point `host = "plugin.module"` in the group
    `aliquot.hosts`, so that it need not be imported until one of them is. The hook may be called
    from inside that import.
    """


@_hookspec
def aliquot_on_event(event: Event) -> None:
    """Hear of each phase's start, progress and end, on the thread that made the call.

    A listener that raises is reported once and not called again, and the work goes on.
    """
