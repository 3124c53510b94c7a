"""`aliquot index` and `aliquot evaluate`."""

import json
import os
from typing import Any

import click
import numpy as np

import aliquot
import aliquot_lance

_FILE = click.Path(exists=True, dir_okay=False)

_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
_seed = click.option("--seed", type=int, default=0, show_default=True, help="Fixes every draw.")
_device = click.option("--device", default="auto", show_default=True, help="Where to compute.")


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
@click.option("--sampler", default="chunked", show_default=True, help="See `aliquot plugins`.")
@click.option("--clusterer", default="kmeans", show_default=True, help="See `aliquot plugins`.")
@click.option("--writer", help="lance has Lance write the files.  [default: auto]")
@click.option("--ray", "engine", flag_value="ray", help="Build on the running Ray cluster.")
@_seed
@_device
@_json
@click.pass_obj
def index(registry: aliquot.Registry, /, as_json: bool, **options: Any) -> None:
    """Build a vector index on COLUMN of the Lance DATASET."""
    _quieten_and_free_lance()
    report = aliquot_lance.create_index(**options, registry=registry)
    click.echo(json.dumps(report.to_dict()) if as_json else report)


@click.command()
@click.argument("dataset")
@click.argument("column")
@click.option(
    "--queries",
    type=_FILE,
    help="A .npy file of query vectors.  [default: rows of COLUMN]",
)
@click.option("--num-queries", type=int, default=1000, show_default=True, help="Rows to draw.")
@click.option("-k", "--k", type=int, default=10, show_default=True, help="Neighbours to find.")
@click.option("--nprobes", type=int, multiple=True, help="Partitions to search; may be repeated.")
@click.option("--refine-factor", type=int, help="Re-rank this many times k by exact distance.")
@click.option("--target-recall", default=0.95, show_default=True, help="To find settings for.")
@click.option("--plot", type=click.Path(dir_okay=False), help="Draw it, as .png, .svg or .pdf.")
@_seed
@_device
@_json
@click.pass_obj
def evaluate(
    registry: aliquot.Registry,
    /,
    queries: str | None,
    nprobes: tuple[int, ...],
    plot: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Measure the index on COLUMN of DATASET: recall against cost, balance and drift."""
    _quieten_and_free_lance()
    if plot is not None:
        from aliquot_lance._quality.plot import figure_for

        figure_for(plot)
    try:
        vectors = None if queries is None else np.lib.format.open_memmap(queries, mode="r")
    except ValueError as error:
        raise aliquot.InvalidValueError(f"{queries} is not a .npy file of numbers") from error
    result = aliquot_lance.evaluate(
        **options, queries=vectors, nprobes=nprobes or None, registry=registry
    )
    click.echo(json.dumps(result.to_dict()) if as_json else result)
    if plot is not None:
        result.plot(plot)
