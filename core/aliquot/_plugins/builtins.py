"""The core's own plugin. It registers through the hooks that any other plugin uses."""

from collections.abc import Callable

from aliquot import candidates, rows
from aliquot._plugins.events import Event
from aliquot._plugins.progress_bar import ProgressBar
from aliquot.backends import Backend
from aliquot.cluster import Clusterer
from aliquot.cluster._ivf import IvfKMeans
from aliquot.hookspecs import hookimpl
from aliquot.quantiles import QuantileSketch, Sketcher
from aliquot.sources import Source

_progress_bar = ProgressBar()


@hookimpl
def aliquot_backends() -> dict[str, Callable[..., Backend]]:
    from aliquot.backends._cpu import CpuBackend  # It imports Numba, which is slow.
    from aliquot.backends._cuda import CudaBackend

    return {"cpu": CpuBackend, "cuda": CudaBackend}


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
def aliquot_clusterers() -> dict[str, Callable[[], Clusterer]]:
    return {"kmeans": IvfKMeans}


@hookimpl(trylast=True)
def aliquot_open_source(data: object) -> Source | None:
    from aliquot.sources._builtin import open_builtin

    return open_builtin(data)


@hookimpl
def aliquot_on_event(event: Event) -> None:
    _progress_bar(event)
