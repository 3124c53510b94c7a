"""`aliquot index`, `aliquot evaluate` and `aliquot tune`."""

import json
import os
import warnings
from typing import Any

import click
import numpy as np

import aliquot
import aliquot_lance

_FILE = click.Path(exists=True, dir_okay=False)

_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
_seed = click.option("--seed", type=int, default=0, show_default=True, help="Fixes every draw.")
_device = click.option("--device", default="auto", show_default=True, help="Where to compute.")
_queries = click.option(
    "--queries", type=_FILE, help="A .npy file of query vectors.  [default: rows of COLUMN]"
)
_num_queries = click.option("--num-queries", default=1000, show_default=True, help="Rows to draw.")
_k = click.option("-k", "--k", default=10, show_default=True, help="Neighbours to find.")
_target = click.option(
    "--target-recall", default=0.95, show_default=True, help="To find settings for."
)
_plot = click.option(
    "--plot", type=click.Path(dir_okay=False), help="Draw it, as .png, .svg or .pdf."
)

_FOR_UPDATE = {"dataset", "column", "name", "memory_limit", "seed", "device"}


def _quieten_and_free_lance() -> None:
    """Settings that Lance reads on import. They are a program's to choose, not a library's."""
    os.environ.setdefault("LANCE_LOG", "error")
    os.environ.setdefault("LANCE_IO_CORE_RESERVATION", "0")  # else two cores compute on one


@click.command()
@click.argument("dataset")
@click.argument("column")
@click.option("--index-type", help="Any IVF type.  [default: IVF_PQ, or the model's]")
@click.option("--metric", help="l2, cosine, dot or hamming.  [default: l2, if the column takes it]")
@click.option("--name", help="The index's name.  [default: COLUMN_idx]")
@click.option("--replace", is_flag=True, help="Replace an index of that name.")
@click.option("--update", is_flag=True, help="Add the new rows to the index that there is.")
@click.option("--retrain", is_flag=True, help="Build that index anew, of the same kind.")
@click.option("--num-partitions", type=int, help="[default: as Lance chooses]")
@click.option("--target-partition-size", type=int, help="Or give the rows in a partition.")
@click.option("--num-sub-vectors", type=int, help="[default: a bit for each dimension]")
@click.option("--num-bits", type=int, help="Of a code.  [default: 8 for PQ]")
@click.option("--sample-rate", type=int, help="Rows sampled for each centroid.")
@click.option("--max-iters", type=int, help="Passes over the sample.")
@click.option("--m", type=int, help="Neighbours of a node, in an HNSW graph.")
@click.option("--ef-construction", type=int, help="The effort of building that graph.")
@click.option("--max-level", type=int, help="The most levels of that graph.")
@click.option("--filter", help="SQL that limits the sample, and not the index.")
@click.option("--memory-limit", help="Such as 1GB.")
@click.option("--model", type=_FILE, help="A saved model, to use as it is.")
@click.option("--start", type=_FILE, help="A saved model, to train on from.")
@click.option("--queries", type=_FILE, help="A .npy file of 2,048 or more queries to train for.")
@click.option("--sampler", default="chunked", show_default=True, help="See `aliquot plugins`.")
@click.option("--clusterer", default="kmeans", show_default=True, help="See `aliquot plugins`.")
@click.option("--writer", help="lance has Lance write the files.  [default: auto]")
@click.option("--ray", "engine", flag_value="ray", help="Build on the running Ray cluster.")
@_seed
@_device
@_json
@click.pass_context
def index(
    context: click.Context, /, as_json: bool, update: bool, retrain: bool, **options: Any
) -> None:
    """Build a vector index on COLUMN of the Lance DATASET."""
    _quieten_and_free_lance()
    options["queries"] = _read_queries(options["queries"])
    unsaid = click.core.ParameterSource.DEFAULT
    given = {k: v for k, v in options.items() if context.get_parameter_source(k) != unsaid}
    if update and (odd := {*given, *["retrain"] * retrain} - _FOR_UPDATE):
        flag = min(odd).replace("_", "-").replace("engine", "ray")
        raise click.UsageError(f"--update keeps the index as it is, so --{flag} cannot go with it")
    report: Any
    if update:
        report = aliquot_lance.update_index(**given, registry=context.obj)
    elif retrain:
        given.pop("replace", None)
        report = aliquot_lance.retrain(**given, registry=context.obj)
    else:
        if options["replace"]:
            _warn_of_changes(options)
        report = aliquot_lance.create_index(**options, registry=context.obj)
    click.echo(json.dumps(report.to_dict()) if as_json else report)


def _warn_of_changes(options: dict[str, Any]) -> None:
    """Say so if the defaults will make the index another kind than the one that it replaces."""
    from aliquot_lance._build.request import check_request

    asked = {k: options[k] for k in ("metric", "model", "start", "num_sub_vectors", "num_bits")}
    where = options["dataset"], options["column"], options["index_type"], options["name"]
    request = check_request(*where, True, None, asked)
    for old in request.column.dataset.describe_indices():
        if old.name == request.name:
            was = {"index_type": old.index_type, "metric": old.details["metric_type"].lower()}
            now = {"index_type": request.options.index_type, "metric": request.options.metric}
            if any(options[key] is None and was[key] != now[key] for key in was):
                message = (
                    f"{old.name} is {' under '.join(was.values())}, and becomes "
                    f"{' under '.join(now.values())}; --retrain would keep its kind"
                )
                warnings.warn(message, aliquot.AliquotWarning, stacklevel=2)


@click.command()
@click.argument("dataset")
@click.argument("column")
@_queries
@_num_queries
@_k
@click.option("--nprobes", type=int, multiple=True, help="Partitions to search; may be repeated.")
@click.option("--search-effort", type=float, multiple=True, help="Or Lance's own scale, 0 to 1.")
@click.option("--refine-factor", type=int, help="Re-rank this many times k by exact distance.")
@click.option("--ef", type=int, multiple=True, help="The width of a search in a graph; likewise.")
@click.option("--filter", help="SQL that an answer must pass.")
@click.option("--compare", is_flag=True, help="Search the index that this one replaced too.")
@_target
@_plot
@_seed
@_device
@_json
@click.pass_obj
def evaluate(registry: aliquot.Registry, /, **options: Any) -> None:
    """Measure the index on COLUMN of DATASET: recall against cost, drift, and what to do."""
    options |= {name: options[name] or None for name in ("nprobes", "search_effort", "ef")}
    _measure("evaluate", **options, registry=registry)


@click.command()
@click.argument("dataset")
@click.argument("column")
@_target
@click.option("--metric", help="l2, cosine, dot or hamming.  [default: the index's, or else l2]")
@click.option("--max-bytes", help="The most that the index may take, such as 2GB.")
@_queries
@_num_queries
@_k
@_plot
@_seed
@_json
@click.pass_obj
def tune(registry: aliquot.Registry, /, **options: Any) -> None:
    """Choose an index for COLUMN of DATASET, and a search, that reach a recall."""
    _measure("tune", **options, registry=registry)


def _measure(
    call: str, queries: str | None, plot: str | None, as_json: bool, **options: Any
) -> None:
    _quieten_and_free_lance()
    if plot is not None:
        from aliquot_lance._quality.plot import figure_for

        figure_for(plot)
    result = getattr(aliquot_lance, call)(**options, queries=_read_queries(queries))
    click.echo(json.dumps(result.to_dict()) if as_json else result)
    if plot is not None:
        result.plot(plot)


def _read_queries(path: str | None) -> Any:
    try:
        return None if path is None else np.lib.format.open_memmap(path, mode="r")
    except ValueError as error:
        raise aliquot.InvalidValueError(f"{path} is not a .npy file of numbers") from error
