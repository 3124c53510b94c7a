"""Recall against rows scanned on the whole panel, beside Lance at its defaults.

python benchmarks/partitions.py [--only sqrt default 4096 IVF_FLAT IVF_PQ codes] [--data gpt2 t5]

The first three are numbers of partitions. The next two confirm the first through Lance's search.
The last probes every one of IVF_PQ's default partitions, so that the codes alone count.
"""

import argparse
import statistics
import warnings

import lance
import numpy as np

import aliquot
import aliquot_lance
from harness import print_machine, print_table
from panel import DEVELOPMENT, METRICS, SET_ASIDE, SHARES, Case

LARGE = ("multilingual",)
PROBED = 0.05  # of the partitions, where recall is compared at equal nprobes
QUERIES = {"IVF_FLAT": 250, "IVF_PQ": 1000}


def curves(case, count, seeds):
    """Return aliquot's curves and Lance's."""
    options = {"metric": case.metric, "num_partitions": (k := case.partitions(count))}
    with case.dataset() as dataset:
        models = [
            aliquot_lance.train(dataset, "vector", "IVF_FLAT", seed=seed, **options)
            for seed in range(seeds)
        ]
    ours = [case.curve(model.centroids) for model in models]
    return ours, [case.curve(case.lance_centroids(k, run)) for run in range(seeds)]


def figures(curves):
    """Return the recalls at `SHARES` and `PROBED`, the share scanned for 0.9, and the largest."""
    nprobes = max(round(PROBED * (len(curves[0].recall) - 1)), 1)
    each = [[*map(c.recall_at, SHARES), c.recall[nprobes], c.scanned_for(0.9)] for c in curves]
    return np.append(np.mean(each, axis=0), max(curve.largest for curve in curves))


def compare(names, count, seeds, plot):
    cases, found = [(name, metric) for name in names for metric in METRICS], {}

    def row(name, metric):
        found[name, metric] = curves(Case(name, metric), count, seeds)
        ours, theirs = map(figures, found[name, metric])
        recalls = [f"{a:.3f} / {b:.3f}" for a, b in zip(ours[:3], theirs[:3], strict=True)]
        largest = f"{ours[4]:.1f} / {theirs[4]:.1f}"
        return name, metric, *recalls, f"{ours[3] / theirs[3]:.2f}", largest

    recalls = [*(f"recall at {share:.0%}" for share in SHARES), "at equal nprobes"]
    header = [count, "metric", *recalls, "rows for 0.9", "largest / mean"]
    print_table(header, (row(*case) for case in cases))
    ours, theirs = np.array([[*map(figures, sides)] for sides in found.values()]).transpose(1, 0, 2)
    gains, ratios = ours - theirs, ours[:, 3] / theirs[:, 3]
    print(f"\nRows for 0.9: {statistics.geometric_mean(ratios):.2f} times Lance's.")
    for name, column in zip(recalls, gains.T, strict=False):
        worst = " ".join(cases[column.argmin()])
        print(f"{name}: mean {column.mean():+.3f}, worst {column.min():+.3f} ({worst}).")
    if plot:
        draw(found, names, plot)


def draw(found, names, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(14, 2.6 * -(-len(names) // 5)), layout="constrained")
    grid = figure.subplots(-(-len(names) // 5), 5, squeeze=False).ravel()
    shares = np.geomspace(0.003, 1)
    for name, axes in zip(names, grid, strict=False):
        for color, metric in enumerate(METRICS):
            sides = zip(("aliquot", "Lance"), "-:", found[name, metric], strict=True)
            for side, line, runs in sides:
                recalls = [np.mean([run.recall_at(share) for run in runs]) for share in shares]
                axes.semilogx(shares, recalls, f"C{color}{line}", label=f"{side}, {metric}")
        axes.set_title(name + " (set aside)" * (name in SET_ASIDE))
    for axes in grid[len(names) :]:
        axes.set_axis_off()
    figure.legend(*grid[0].get_legend_handles_labels(), loc="lower right")
    figure.supxlabel("share of the rows scanned")
    figure.supylabel("recall@10")
    figure.savefig(path, dpi=80)


def shape_of(case, index_type, count="sqrt"):
    shape = {"metric": case.metric, "num_partitions": case.partitions(count), "replace": True}
    dim = case.stored[0].shape[1]
    if index_type == "IVF_PQ":  # aliquot's default; Lance has none
        shape["num_sub_vectors"] = next(m for m in range(-(-dim // 8), dim + 1) if dim % m == 0)
    return shape


def searched_by_lance(case, index_type):
    def build():
        with case.dataset() as dataset:
            shape = shape_of(case, index_type)
            centroids = case.lance_centroids(shape["num_partitions"], 0)
            dataset.create_index("vector", index_type, ivf_centroids=centroids, **shape)
            return case.searched(dataset, QUERIES[index_type])

    return case.kept(index_type, build)


def confirm(names, index_type):
    def row(case):
        with case.dataset() as dataset:
            aliquot_lance.create_index(dataset, "vector", index_type, **shape_of(case, index_type))
            ours = case.searched(dataset, QUERIES[index_type])
        sides = zip(ours, searched_by_lance(case, index_type), strict=True)
        return case.name, case.metric, *(f"{a:.3f} / {b:.3f}" for a, b in sides)

    header = [index_type, "metric", *(f"recall at {share:.0%}" for share in SHARES)]
    print_table(header, (row(Case(name, metric)) for name in names for metric in METRICS))


def codes(names):
    def row(case):
        shape = shape_of(case, "IVF_PQ", "default")

        def recall(create_index):
            with case.dataset() as dataset:
                create_index(dataset, "vector", "IVF_PQ", **shape)
                return np.array(case.recall(dataset, QUERIES["IVF_PQ"], shape["num_partitions"]))

        ours = recall(aliquot_lance.create_index)
        theirs = case.kept("codes", lambda: recall(lance.LanceDataset.create_index))
        return case.name, case.metric, f"{ours:.3f} / {theirs:.3f}", f"{ours - theirs:+.3f}"

    header = ["IVF_PQ", "metric", "recall, every partition probed", "difference"]
    print_table(header, (row(Case(name, metric)) for name in names for metric in METRICS))


if __name__ == "__main__":
    jobs, panel = ["sqrt", "default", "4096", *QUERIES, "codes"], DEVELOPMENT + SET_ASIDE
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=jobs, default=jobs)
    parser.add_argument("--data", nargs="+", choices=panel, default=panel)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--plot", help="where to draw the curves at sqrt(rows) partitions")
    given = parser.parse_args()
    warnings.simplefilter("ignore", aliquot.AliquotWarning)
    print_machine("pylance", "numba")
    print("Each cell is aliquot / Lance.")
    for job in given.only:
        names = [name for name in given.data if job != "4096" or name in LARGE]
        if job in QUERIES:
            confirm(names, job)
        elif job == "codes":
            codes(names)
        elif names:
            compare(names, job, given.seeds, given.plot if job == "sqrt" else None)
