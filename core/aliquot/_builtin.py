"""The core's own plugin. It registers through the hooks that any other plugin uses."""

from collections.abc import Callable

from aliquot import candidates, rows
from aliquot._errors import UnavailableError
from aliquot._events import Event
from aliquot._progress import ProgressBar
from aliquot.backends import Backend
from aliquot.hookspecs import hookimpl
from aliquot.quantiles import QuantileSketch, Sketcher
from aliquot.sources import Source

_progress_bar = ProgressBar()


def _cpu(index: int = 0) -> Backend:
    if index:
        raise UnavailableError(f"there is no device 'cpu:{index}'; use 'cpu'")
    from aliquot.backends._cpu import CpuBackend

    return CpuBackend()


def _cuda(index: int | None = None) -> Backend:
    from aliquot.backends._cuda import CudaBackend
    from aliquot.backends._cuda._card import open_card

    return CudaBackend(open_card(index))


@hookimpl
def aliquot_backends() -> dict[str, Callable[..., Backend]]:
    return {"cpu": _cpu, "cuda": _cuda}


@hookimpl
def aliquot_row_samplers() -> dict[str, Callable[[], rows.RowSampler]]:
    return {
        "uniform": rows.Uniform,
        "bernoulli": rows.Bernoulli,
        "chunked": rows.Chunked,
        "reservoir": rows.Reservoir,
        "stratified": rows.Stratified,
        "balanced": rows.Balanced,
        "group": rows.Group,
        "weighted": rows.Weighted,
        "mvs": rows.MVS,
        "goss": rows.GOSS,
    }


@hookimpl
def aliquot_candidate_samplers() -> dict[str, Callable[..., candidates.CandidateSampler]]:
    return {
        "all": candidates.All,
        "uniform": candidates.Uniform,
        "log_uniform": candidates.LogUniform,
        "learned_unigram": candidates.LearnedUnigram,
        "fixed_unigram": candidates.FixedUnigram,
    }


@hookimpl
def aliquot_sketchers() -> dict[str, Callable[..., Sketcher]]:
    return {"quantile": QuantileSketch, "exact": lambda eps, **rest: QuantileSketch(0, **rest)}


@hookimpl
def aliquot_open_source(data: object) -> Source | None:
    from aliquot.sources._builtin import open_builtin

    return open_builtin(data)


@hookimpl
def aliquot_on_event(event: Event) -> None:
    _progress_bar(event)
