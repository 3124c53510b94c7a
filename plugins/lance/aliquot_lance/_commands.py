"""`aliquot index` and `aliquot evaluate`."""

import json
import os
from typing import Any

import click
import numpy as np

import aliquot
import aliquot_lance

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
@click.option("--index-type", default="IVF_PQ", show_default=True, help="Or IVF_FLAT.")
@click.option("--metric", default="l2", show_default=True, help="Or cosine, or dot.")
@click.option("--name", help="The index's name.  [default: COLUMN_idx]")
@click.option("--replace", is_flag=True, help="Replace an index of that name.")
@click.option("--num-partitions", type=int, help="[default: as Lance chooses]")
@click.option("--target-partition-size", type=int, help="Or give the rows in a partition.")
@click.option("--num-sub-vectors", type=int, help="[default: a bit for each dimension]")
@click.option("--num-bits", type=int, help="Of a code: 8 or 4.  [default: 8]")
@click.option("--sample-rate", type=int, help="Rows sampled for each centroid.")
@click.option("--max-iters", type=int, help="Passes over the sample.")
@click.option("--sampler", default="chunked", show_default=True, help="See `aliquot plugins`.")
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
    type=click.Path(exists=True, dir_okay=False),
    help="A .npy file of query vectors.  [default: rows of COLUMN]",
)
@click.option("--num-queries", type=int, default=1000, show_default=True, help="Rows to draw.")
@click.option("-k", "--k", type=int, default=10, show_default=True, help="Neighbours to find.")
@click.option("--nprobes", type=int, multiple=True, help="Partitions to search; may be repeated.")
@click.option("--refine-factor", type=int, help="Re-rank this many times k by exact distance.")
@_seed
@_device
@_json
@click.pass_obj
def evaluate(
    registry: aliquot.Registry,
    /,
    queries: str | None,
    nprobes: tuple[int, ...],
    as_json: bool,
    **options: Any,
) -> None:
    """Measure recall against rows scanned, for the index on COLUMN of DATASET."""
    _quieten_and_free_lance()
    try:
        vectors = None if queries is None else np.lib.format.open_memmap(queries, mode="r")
    except ValueError as error:
        raise aliquot.InvalidValueError(f"{queries} is not a .npy file of numbers") from error
    result = aliquot_lance.evaluate(
        **options, queries=vectors, nprobes=nprobes or None, registry=registry
    )
    click.echo(json.dumps(result.to_dict()) if as_json else result)
