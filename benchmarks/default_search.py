"""Recall and time under the search that is given no options, beside Lance's own index.

python benchmarks/default_search.py [--seeds N] [--ablate] [data ...]

Each index is searched with no filter, with a random tenth of the rows passing, and with the tenth
that lies furthest in one direction. `--ablate` works the search out from the centroids.
"""

import argparse
import logging
import statistics
import tempfile
import time
import warnings
from functools import cached_property
from typing import NamedTuple
from unittest import mock

import numpy as np

import corpus
import panel
from harness import isolated, print_machine, print_table
from panel import Case, K, centroids_of

FILTERS = None, "random", "correlated"
FILTERED_QUERIES = 500
TIMED_QUERIES = 60
SET_ASIDE = *panel.SET_ASIDE, "pictures"


class Job(NamedTuple):
    name: str
    metric: str
    partitions: int | None
    """`None` leaves them to the host."""
    index_type: str = "IVF_FLAT"
    through_lancedb: bool = False


JOBS = [
    Job("passages", "cosine", 256),
    Job("passages", "cosine", 128, "IVF_PQ", through_lancedb=True),
    Job("passages", "l2", 128),
    Job("passages", "l2", 512),
    Job("documents", "dot", 256),
    Job("documents", "l2", 128),
    Job("documents", "cosine", 256),
    Job("movies", "dot", 256),
    Job("movies", "l2", 128),
    Job("pictures", "cosine", 128),
    Job("pictures", "l2", 128),
    Job("gpt2", "l2", 128),
    Job("bert", "dot", 256),
    Job("bert", "l2", 512),
    Job("t5", "l2", 256),
    Job("t5", "l2", None, "IVF_PQ"),
    Job("lsa", "l2", 128),
    Job("lsa", "dot", 512),
    Job("wordnet", "cosine", 512),
    Job("resnet", "l2", 256),
    Job("resnet", "dot", 128, "IVF_PQ"),
    Job("columns", "l2", 128),
    Job("descriptors", "l2", 244, through_lancedb=True),
    Job("whisper", "cosine", 256),
    Job("foldoc", "cosine", 128),
    Job("patches", "l2", None),
]
ABLATIONS = {
    "every step": {},
    "no learning": {"_FEWEST_ROWS": 2**40},
    "no filtered examples": {"_FILTERED": 0},
    "no blended examples": {"_BLENDED": 0.001},
    "no recentred examples": {"_RECENTRED": 0.001},
    "no check on held-out queries": {"_LEAST_GAIN": -1},
    "no drawing in": {"_SCALES": ()},
    "no feedback on rows scanned": {"_WEIGHT_EXPONENT": 0},
    "half the steps": {"_STEPS": 96 // 2},
}


class FilteredCase(Case):
    @cached_property
    def passing(self) -> dict[str | None, np.ndarray]:
        rows = self.vectors[0]
        rng = np.random.default_rng(1)
        along = (rows - rows[::50].mean(axis=0)) @ rng.normal(size=rows.shape[1]).astype("f4")
        masks = (
            np.ones(len(rows), bool),
            rng.random(len(rows)) < 0.1,
            along > np.quantile(along, 0.9),
        )
        return dict(zip(FILTERS, masks, strict=True))

    @cached_property
    def answers(self) -> dict[str | None, np.ndarray]:
        """Each query's nearest rows, under each filter."""
        rows, queries = self.vectors

        def search(mask):
            return np.flatnonzero(mask)[
                cpu().nearest(queries, rows[mask], K, dot=self.metric == "dot")
            ]

        key = f"answers-{self.name}-{self.metric}"
        found = corpus.cached(key, lambda: np.array([*map(search, self.passing.values())]))
        return dict(zip(FILTERS, found, strict=True))

    def worked_out(self, centroids: np.ndarray) -> np.ndarray:
        """Return IVF_FLAT's recall under each filter, and the share of the rows that it scans."""
        from aliquot_lance._host import PROBING

        rows, queries = self.vectors
        labels = cpu().nearest(rows, centroids, dot=self.metric == "dot")[:, 0]
        distances = self.scores(queries, centroids)
        distances += ((queries - centroids.mean(axis=0)) ** 2).sum(axis=1, keepdims=True)
        margin, fewest, most = PROBING[self.metric]
        is_near = distances <= (1 + margin) * distances.min(axis=1, keepdims=True)
        probes = is_near.sum(axis=1, keepdims=True).clip(fewest, most).clip(max=len(centroids))
        order = distances.argsort(axis=1)
        recalls = []
        for name, mask in self.passing.items():
            passed = np.bincount(labels[mask], minlength=len(centroids))[order].cumsum(axis=1)
            enough = np.maximum(probes, (passed < K).sum(axis=1, keepdims=True) + 1)
            ranks = np.take_along_axis(order.argsort(axis=1), labels[self.answers[name]], axis=1)
            recalls.append((ranks < enough).mean())
        sizes = np.bincount(labels, minlength=len(centroids))[order].cumsum(axis=1)
        return np.array([*recalls, np.take_along_axis(sizes, probes - 1, 1).mean() / len(rows)])

    def searched_recall(self, dataset, filter: str | None) -> float:
        """Search all the queries as one batch. A row as near as the tenth counts as right."""
        rows, queries = self.vectors
        queries = queries[: FILTERED_QUERIES if filter else None]
        nearest = {"column": "vector", "q": self.stored[1][: len(queries)], "k": K}
        found = dataset.to_table(
            ["_distance"], filter, nearest=nearest, prefilter=True, with_row_id=True
        )
        asked = found["query_index"].to_numpy()

        def distances(ids, whose):
            x, q = rows[ids].astype(float), queries[whose]
            return (-x * q if self.metric == "dot" else (x - q) ** 2).sum(axis=-1)

        limits = distances(
            self.answers[filter][: len(queries)], np.arange(len(queries))[:, None]
        ).max(axis=1)
        limits += 1e-6 * np.abs(limits)
        return (
            (distances(found["_rowid"].to_numpy(), asked) <= limits[asked]).sum() / K / len(queries)
        )


def cpu():
    import aliquot

    return aliquot.Registry.default().backend("cpu")


def build(job: Job, case: FilteredCase, folder: str, seed: int, by_aliquot: bool):
    """Return the table with a new index. Lance's centroids for IVF_FLAT come from the cache."""
    import lance
    import lancedb

    import aliquot_lance

    dataset = lance.dataset(f"{folder}/t.lance")
    options = {"metric": job.metric, "num_partitions": job.partitions, "replace": True}
    if job.index_type == "IVF_PQ":
        options["num_sub_vectors"] = case.stored[0].shape[1] // 16
    elif job.partitions and not by_aliquot:
        options["ivf_centroids"] = case.lance_centroids(job.partitions, seed)
    if by_aliquot:
        aliquot_lance.enable(seed=seed)
    if job.through_lancedb and "ivf_centroids" not in options:
        config = lancedb.index.IvfPq(job.metric, job.partitions)
        if job.index_type == "IVF_FLAT":  # LanceDB's own count is the one that the job names
            config = lancedb.index.IvfFlat(job.metric)
        lancedb.connect(folder).open_table("t").create_index("vector", config=config)
        dataset.checkout_latest()
    else:
        dataset.create_index("vector", job.index_type, **options)
    aliquot_lance.disable()
    return dataset


def query_seconds(job: Job, case: FilteredCase, folder: str, sides) -> list[float]:
    """Return each side's mean time, as they take turns on the queries. The first round warms up."""
    import lancedb

    def searcher(dataset):
        if not job.through_lancedb:
            return lambda q: dataset.to_table(
                ["_distance"], nearest={"column": "vector", "q": q, "k": K}
            )
        table = lancedb.connect(folder).open_table("t")
        table.checkout(dataset.version)
        return lambda q: table.search(q).select(["_distance"]).limit(K).to_arrow()

    searches = [searcher(dataset) for dataset in sides]
    seconds = np.zeros((3, TIMED_QUERIES, 2))
    for turn, query, side in np.ndindex(seconds.shape):
        started = time.perf_counter()
        searches[side](case.stored[1][query])
        seconds[turn, query, side] = time.perf_counter() - started
    return seconds[1:].min(axis=0).mean(axis=0)


def measure(job: Job, n_seeds: int):
    """Return, as means over the seeds, each side's recalls, share scanned and seconds."""
    import lance
    import pyarrow as pa

    warnings.simplefilter("ignore")
    logging.getLogger("aliquot_lance").disabled = True
    case = FilteredCase(job.name, job.metric)
    rows = case.stored[0]
    columns = {name: case.passing[name] for name in FILTERS[1:]}
    columns["vector"] = pa.FixedSizeListArray.from_arrays(rows.ravel(), rows.shape[1])
    runs = []
    with tempfile.TemporaryDirectory() as folder:
        lance.write_dataset(pa.table(columns), f"{folder}/t.lance")
        for seed in range(n_seeds):
            sides = [build(job, case, folder, seed, by_aliquot) for by_aliquot in (False, True)]
            recalls = [[case.searched_recall(side, name) for name in FILTERS] for side in sides]
            scanned = [case.worked_out(centroids_of(side))[-1] for side in sides]
            runs.append(
                np.column_stack([recalls, scanned, query_seconds(job, case, folder, sides)])
            )
    return np.mean(runs, axis=0)


def print_searches(jobs, n_seeds):
    gaps = []

    def line(job):
        stock, ours = isolated(measure, job, n_seeds)
        gaps.append([*(ours - stock)[:3], ours[4] / stock[4]])
        recalls = (f"{stock[i]:.3f}, {ours[i] - stock[i]:+.3f}" for i in range(3))
        name = f"{job.name}{'*' if job.name in SET_ASIDE else ''}, {job.metric}"
        index = f"{job.index_type[4:]}, {job.partitions or 'default'}"
        index += ", LanceDB" if job.through_lancedb else ""
        return name, index, *recalls, f"{stock[3]:.0%}, {ours[3]:.0%}", f"{gaps[-1][3]:.2f}"

    header = ["data", "index", "no filter", "random", "correlated", "scanned", "query time"]
    print_table(header, map(line, jobs))
    print("mean", np.mean(gaps, axis=0).round(3), "least", np.min(gaps, axis=0).round(3))


def ablate(job: Job, n_seeds: int):
    """Return each variant's recalls less Lance's, its rows over Lance's, and its seconds."""
    import aliquot_lance
    from aliquot.cluster import _probing

    case = FilteredCase(job.name, job.metric)
    seeds = range(n_seeds)
    stock = np.mean([case.worked_out(case.lance_centroids(job.partitions, s)) for s in seeds], 0)
    options = {"metric": job.metric, "num_partitions": job.partitions}
    found = []
    with case.dataset() as dataset:
        for constants in ABLATIONS.values():
            started = time.perf_counter()
            with mock.patch.dict(vars(_probing), constants):
                models = [
                    aliquot_lance.train(dataset, "vector", "IVF_FLAT", seed=s, **options)
                    for s in seeds
                ]
            seconds = (time.perf_counter() - started) / n_seeds
            ours = np.mean([case.worked_out(model.centroids) for model in models], axis=0)
            found.append([*(ours - stock)[:3], ours[3] / stock[3], seconds])
    return found


def print_ablations(jobs, n_seeds):
    jobs = [job for job in jobs if job.index_type == "IVF_FLAT" and job.name not in SET_ASIDE]
    found = np.array([ablate(job, n_seeds) for job in jobs]).transpose(1, 2, 0)
    rows = (
        (
            name,
            *(f"{gaps.mean():+.3f}, {gaps.min():+.3f}" for gaps in figures[:3]),
            f"{statistics.geometric_mean(figures[3]):.2f}, {figures[3].max():.2f}",
            f"{figures[4].sum():.0f}",
        )
        for name, figures in zip(ABLATIONS, found, strict=True)
    )
    print_table(["training", "no filter", "random", "correlated", "rows scanned", "seconds"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="*")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--ablate", action="store_true")
    given = parser.parse_args()
    print_machine("pylance", "lancedb")
    chosen = [job for job in JOBS if job.name in given.data or not given.data]
    (print_ablations if given.ablate else print_searches)(chosen, given.seeds)
