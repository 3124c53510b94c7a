"""The commands `aliquot index`, `aliquot evaluate` and `aliquot tune`."""

import json
import os
import warnings
from collections.abc import Collection
from typing import Any

import click
import numpy as np

import aliquot
import aliquot_lance

_FILE = click.Path(exists=True, dir_okay=False)

_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
_seed = click.option("--seed", default=0, show_default=True, help="The seed of every random draw.")
_device = click.option(
    "--device", default="auto", show_default=True, help="The device to compute on, such as cuda."
)
_queries = click.option(
    "--queries", type=_FILE, help="A .npy file of query vectors.  [default: rows of COLUMN]"
)
_num_queries = click.option(
    "--num-queries",
    default=1000,
    show_default=True,
    help="How many rows to draw as queries, if --queries is not given.",
)
_k = click.option(
    "-k", "--k", default=10, show_default=True, help="How many neighbours each query looks for."
)
_target_recall = click.option(
    "--target-recall", default=0.95, show_default=True, help="The recall that a search must reach."
)
_plot = click.option(
    "--plot", type=click.Path(dir_okay=False), help="Draw the result to a .png, .svg or .pdf file."
)

_UPDATE_OPTIONS = {"dataset", "column", "name", "memory_limit", "seed", "device"}


@click.command()
@click.argument("dataset")
@click.argument("column")
@click.option("--index-type", help="Any IVF type of index.  [default: IVF_PQ, or the model's]")
@click.option("--metric", help="l2, cosine, dot or hamming.  [default: l2, if the column takes it]")
@click.option("--name", help="The index's name.  [default: COLUMN_idx]")
@click.option("--replace", is_flag=True, help="Replace an existing index of the same name.")
@click.option("--update", is_flag=True, help="Add the new rows to the existing index.")
@click.option("--retrain", is_flag=True, help="Build the existing index anew, with its settings.")
@click.option(
    "--num-partitions", type=int, help="The number of partitions.  [default: as Lance chooses]"
)
@click.option(
    "--target-partition-size",
    type=int,
    help="The number of rows to aim for in a partition, in place of --num-partitions.",
)
@click.option(
    "--num-sub-vectors",
    type=int,
    help="The number of PQ sub-vectors.  [default: enough for a bit per dimension]",
)
@click.option(
    "--num-bits",
    type=int,
    help="The bits for each PQ sub-vector or RQ dimension.  [default: 8 for PQ, 5 for RQ]",
)
@click.option("--sample-rate", type=int, help="The number of rows to sample for each centroid.")
@click.option("--max-iters", type=int, help="The most passes of k-means over the sample.")
@click.option("--m", type=int, help="The number of neighbours of a node in an HNSW graph.")
@click.option("--ef-construction", type=int, help="The width of the search that builds a graph.")
@click.option("--max-level", type=int, help="The most levels that an HNSW graph may have.")
@click.option("--filter", help="An SQL filter on the training sample. All rows are still indexed.")
@click.option("--memory-limit", help="The most memory that the build may use, such as 1GB.")
@click.option("--model", type=_FILE, help="A saved model to use without training.")
@click.option("--start", type=_FILE, help="A saved model to continue training from.")
@click.option("--queries", type=_FILE, help="A .npy file of 2,048 or more queries to train for.")
@click.option(
    "--sampler",
    default="chunked",
    show_default=True,
    help="The row sampler that draws the training sample. See `aliquot plugins`.",
)
@click.option(
    "--clusterer",
    default="kmeans",
    show_default=True,
    help="The clusterer that trains the centroids. See `aliquot plugins`.",
)
@click.option("--writer", help="With 'lance', Lance writes the index's files.  [default: auto]")
@click.option("--ray", "engine", flag_value="ray", help="Build on the running Ray cluster.")
@_seed
@_device
@_json
@click.pass_context
def index(
    context: click.Context, /, as_json: bool, update: bool, retrain: bool, **options: Any
) -> None:
    """Build a vector index on COLUMN of the Lance DATASET."""
    _configure_lance()
    registry = context.obj
    options["queries"] = _read_queries(options["queries"])
    given = {
        name: value
        for name, value in options.items()
        if context.get_parameter_source(name) != click.core.ParameterSource.DEFAULT
    }
    report: Any
    if update:
        _check_update_flags(given, retrain)
        report = aliquot_lance.update_index(**given, registry=registry)
    elif retrain:
        given.pop("replace", None)
        report = aliquot_lance.retrain(**given, registry=registry)
    else:
        if options["replace"]:
            _warn_if_kind_changes(options)
        report = aliquot_lance.create_index(**options, registry=registry)
    _print_result(report, as_json)


def _check_update_flags(given: Collection[str], retrain: bool) -> None:
    """Refuse the flags that `--update` would have to ignore."""
    conflicts = set(given) - _UPDATE_OPTIONS
    if retrain:
        conflicts.add("retrain")
    if conflicts:
        name = min(conflicts)
        flag = "--ray" if name == "engine" else "--" + name.replace("_", "-")
        raise click.UsageError(f"--update keeps the index as it is, so {flag} cannot go with it")


def _warn_if_kind_changes(options: dict[str, Any]) -> None:
    """Warn if a default gives the new index another type or metric than the one it replaces."""
    from aliquot_lance._build.request import check_request

    deciding = ("metric", "model", "start", "num_sub_vectors", "num_bits")
    request = check_request(
        options["dataset"],
        options["column"],
        options["index_type"],
        options["name"],
        replace=True,
        storage_options=None,
        keywords={name: options[name] for name in deciding},
    )
    new = request.options
    for old in request.column.dataset.describe_indices():
        if old.name != request.name:
            continue
        old_metric = old.details["metric_type"].lower()
        type_changes = options["index_type"] is None and old.index_type != new.index_type
        metric_changes = options["metric"] is None and old_metric != new.metric
        if type_changes or metric_changes:
            message = (
                f"{old.name} is {old.index_type} under {old_metric}, and becomes "
                f"{new.index_type} under {new.metric}; --retrain would keep its kind"
            )
            warnings.warn(message, aliquot.AliquotWarning, stacklevel=2)


@click.command()
@click.argument("dataset")
@click.argument("column")
@_queries
@_num_queries
@_k
@click.option(
    "--nprobes", type=int, multiple=True, help="How many partitions to search. May be repeated."
)
@click.option(
    "--search-effort",
    type=float,
    multiple=True,
    help="Lance's search effort, from 0 to 1, in place of --nprobes. May be repeated.",
)
@click.option("--refine-factor", type=int, help="Re-rank this many times k rows by exact distance.")
@click.option(
    "--ef", type=int, multiple=True, help="The width of the search in a graph. May be repeated."
)
@click.option("--filter", help="An SQL filter that every answer must pass.")
@click.option("--compare", is_flag=True, help="Also search the index that this one replaced.")
@_target_recall
@_plot
@_seed
@_device
@_json
@click.pass_obj
def evaluate(registry: aliquot.Registry, /, **options: Any) -> None:
    """Measure the index on COLUMN of DATASET: recall against cost, drift, and what to do."""
    for name in "nprobes", "search_effort", "ef":
        options[name] = options[name] or None  # Click gives `()` for a flag that is absent.
    _run_and_report("evaluate", **options, registry=registry)


@click.command()
@click.argument("dataset")
@click.argument("column")
@_target_recall
@click.option("--metric", help="l2, cosine, dot or hamming.  [default: the index's, or else l2]")
@click.option("--max-bytes", help="The largest size that the index may have, such as 2GB.")
@_queries
@_num_queries
@_k
@_plot
@_seed
@_json
@click.pass_obj
def tune(registry: aliquot.Registry, /, **options: Any) -> None:
    """Choose an index for COLUMN of DATASET, and a search of it, that reach a target recall."""
    _run_and_report("tune", **options, registry=registry)


def _run_and_report(
    function_name: str, queries: str | None, plot: str | None, as_json: bool, **options: Any
) -> None:
    """Call `evaluate` or `tune`, print the result, and draw it if a plot was asked for.

    The function is given by name, since looking it up imports Lance, which must be set up first.
    """
    _configure_lance()
    if plot is not None:
        from aliquot_lance._quality.plot import figure_for

        figure_for(plot)  # A plot that could not be saved is refused before the work starts.
    function = getattr(aliquot_lance, function_name)
    result = function(**options, queries=_read_queries(queries))
    _print_result(result, as_json)
    if plot is not None:
        result.plot(plot)


def _configure_lance() -> None:
    """Set the variables that Lance reads on import. A program may do that, but not a library."""
    os.environ.setdefault("LANCE_LOG", "error")
    # Without this, Lance reserves cores for I/O, and a machine with two computes on only one.
    os.environ.setdefault("LANCE_IO_CORE_RESERVATION", "0")


def _print_result(result: Any, as_json: bool) -> None:
    click.echo(json.dumps(result.to_dict()) if as_json else result)


def _read_queries(path: str | None) -> Any:
    """Return the array in a .npy file, mapped into memory, or `None` if there is no path."""
    if path is None:
        return None
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except ValueError as error:
        raise aliquot.InvalidValueError(f"{path} is not a .npy file of numbers") from error
