"""What is asked of both a release and today's code. It uses only names that the manual shows."""

import zlib

import numpy as np

import aliquot
from aliquot import candidates, rows

N = 5000
_ROW = np.arange(N)
COLUMNS = {
    "label": _ROW**2 % 7 // 2,
    "group": _ROW // 9,
    "weight": 1.0 + _ROW % 13,
    "grad": (_ROW * 37 % 101 - 50) / 8,
}
FEATURES = np.column_stack([_ROW % 7, COLUMNS["weight"]])
ROW_SAMPLERS = {
    "uniform": rows.Uniform(),
    "bernoulli": rows.Bernoulli(),
    "chunked": rows.Chunked(),
    "chunked, spaced": rows.Chunked(16, spacing=2),
    "reservoir": rows.Reservoir(),
    "stratified": rows.Stratified(),
    "balanced": rows.Balanced(),
    "group": rows.Group(),
    "weighted": rows.Weighted(),
    "mvs": rows.MVS(),
    "goss": rows.GOSS(),
}


def candidate_samplers():
    learned = candidates.LearnedUnigram(N, seed=3)
    learned.update(_ROW**2 % 97)
    return {
        "Uniform": candidates.Uniform(N, seed=3),
        "LogUniform": candidates.LogUniform(N, seed=3),
        "FixedUnigram": candidates.FixedUnigram(COLUMNS["weight"] ** 3, 0.75, seed=3),
        "LearnedUnigram": learned,
    }


def checksum(*arrays):
    return zlib.crc32(b"".join(np.asarray(each, "<i8").tobytes() for each in arrays))


def row_draws(sampler):
    columns = {name: COLUMNS[name] for name in COLUMNS.keys() & {*sampler.needs}}
    samples = (
        aliquot.sample(N, None, sampler, seed, step, rate=rate, **columns)
        for seed, step, rate in [(0, 0, 0.01), (7, 3, 0.3), (2**63, 2**40, 0.9)]
    )
    return checksum(*(each.indices for each in samples))


def candidate_draws(sampler):
    requests = [
        {"num_sampled": 64},
        {"num_sampled": 64, "unique": False},
        {"num_sampled": N // 2},
        {"num_sampled": 20, "avoid": _ROW[:-100]},
        {"num_sampled": 9, "true_ids": _ROW[:12].reshape(6, 2), "per_row": True},
    ]
    return checksum(*(sampler.sample(**each, step=i).ids for i, each in enumerate(requests)))


def draws():
    """Return a checksum of what each sampler draws."""
    found = {name: row_draws(sampler) for name, sampler in ROW_SAMPLERS.items()}
    return found | {name: candidate_draws(each) for name, each in candidate_samplers().items()}


def sketch():
    return aliquot.sketch(np.column_stack([COLUMNS["grad"], _ROW]))


def estimators(package):
    """Return a fitted estimator of each kind, with text labels and a `missing` value among them."""
    options = {"n_estimators": 2, "max_depth": 2}
    grades = COLUMNS["label"]
    names = np.array(["poor", "fair", "good"])[grades]
    return {
        "classifier": package.XGBClassifier(**options).fit(FEATURES, names),
        "regressor": package.XGBRegressor(**options, missing=1.0).fit(FEATURES, COLUMNS["weight"]),
        "ranker": package.XGBRanker(**options).fit(FEATURES, grades, qid=COLUMNS["group"]),
    }


def predictions(estimator):
    return estimator.predict(FEATURES[:14]).tolist()
