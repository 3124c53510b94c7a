"""Pickles of samplers and sketches name only public classes, and hold versioned state."""

import copy
import copyreg
import io
import pickle
import pickletools
import threading
from dataclasses import dataclass

import numpy as np
import pytest

import aliquot
from aliquot import QuantileSketch, candidates, rows
from aliquot.candidates._alias import alias_entries
from aliquot.rows._function import FromProbabilities

ROWS = np.arange(300)
COLUMNS = {"label": ROWS % 3, "group": ROWS // 4, "weight": 1.0 + ROWS % 7, "grad": ROWS - 99.5}


def learned():
    sampler = candidates.LearnedUnigram(40, seed=3)
    sampler.update([5, 7], [90, 2**40])
    return sampler


def sketch():
    return aliquot.sketch({"a": ROWS, "b": ROWS % 5}, eps=0.01, missing=4)


def every_other_row(block):
    return np.arange(block.start, block.stop) % 2 / 2


CANDIDATE_FIELDS = ["range_max", "seed", "step", "device", "library"]

# For each public class: how to make an instance, and the fields of its pickled state.
CASES = {
    "aliquot.rows.Uniform": (rows.Uniform, []),
    "aliquot.rows.Bernoulli": (rows.Bernoulli, []),
    "aliquot.rows.Chunked": (lambda: rows.Chunked(4, spacing=2), ["window", "spacing"]),
    "aliquot.rows.Reservoir": (rows.Reservoir, []),
    "aliquot.rows.Stratified": (rows.Stratified, []),
    "aliquot.rows.Balanced": (lambda: rows.Balanced({1: 0.9}, floor=0.1), ["rates", "floor"]),
    "aliquot.rows.Group": (rows.Group, []),
    "aliquot.rows.Weighted": (rows.Weighted, []),
    "aliquot.rows.MVS": (lambda: rows.MVS(900.0), ["regularization"]),
    "aliquot.rows.GOSS": (lambda: rows.GOSS(0.05), ["top"]),
    "aliquot.candidates.All": (lambda: candidates.All(9, seed=3), CANDIDATE_FIELDS),
    "aliquot.candidates.Uniform": (lambda: candidates.Uniform(40, seed=3), CANDIDATE_FIELDS),
    "aliquot.candidates.LogUniform": (lambda: candidates.LogUniform(40, seed=3), CANDIDATE_FIELDS),
    "aliquot.candidates.FixedUnigram": (
        lambda: candidates.FixedUnigram(ROWS, 0.75, seed=3, device="cpu"),
        [*CANDIDATE_FIELDS, "probabilities", "alias_entries"],
    ),
    "aliquot.candidates.LearnedUnigram": (learned, [*CANDIDATE_FIELDS, "observed"]),
    "aliquot.quantiles.QuantileSketch": (sketch, ["bytes"]),
}
each_class = pytest.mark.parametrize("name", CASES)


def make(name):
    factory, _ = CASES[name]
    return factory()


def round_trip(instance, protocol=None):
    return pickle.loads(pickle.dumps(instance, protocol))


def next_result(instance):
    """Use a sampler or a sketch once, and return what it gave."""
    if isinstance(instance, QuantileSketch):
        instance.update({"b": [4, 9], "a": [1, 2]})
        return instance.to_bytes()
    if isinstance(instance, rows.RowSampler):
        columns = {name: COLUMNS[name] for name in instance.needs if name in COLUMNS}
        sample = aliquot.sample(len(ROWS), 60, instance, **columns)
        return sample.indices.tolist(), sample.weights.tolist()
    drawn = instance.sample(9)
    return drawn.ids.tolist(), drawn.expected.tolist()


def names_in_pickle(instance):
    """Return the classes and functions that a pickle names, other than NumPy's."""
    data = pickle.dumps(instance, protocol=3)  # the last protocol to spell each name in one opcode
    opcodes = pickletools.genops(data)
    names = {name.replace(" ", ".") for opcode, name, _ in opcodes if opcode.name == "GLOBAL"}
    return {name for name in names if not name.startswith("numpy")}


def load_with_state(cls, state):
    """Load a pickle of an instance of `cls` that holds `state`."""
    stand_in = object()

    class Pickler(pickle.Pickler):
        def reducer_override(self, value):
            if value is stand_in:
                return copyreg._reconstructor, (cls, object, None), state
            return NotImplemented

    file = io.BytesIO()
    Pickler(file).dump(stand_in)
    return pickle.loads(file.getvalue())


def test_every_exported_sampler_has_a_case():
    protocols = {rows.RowSampler, candidates.CandidateSampler}
    for package, method in (rows, "plan"), (candidates, "sample"):
        for name in package.__all__:
            exported = getattr(package, name)
            if hasattr(exported, method) and exported not in protocols:
                assert f"{package.__name__}.{name}" in CASES


@each_class
def test_a_pickle_names_only_the_public_class(name):
    instance = make(name)
    next_result(instance)  # which fills its caches
    assert names_in_pickle(instance) == {name}


@each_class
def test_the_state_holds_a_version_and_fields_with_stable_names(name):
    instance = make(name)
    next_result(instance)
    state = instance.__getstate__()
    _, fields = CASES[name]
    assert state["version"] == 1
    assert sorted(state) == sorted(["version", "clashing_attributes", *fields])


@each_class
def test_a_copy_goes_on_as_the_original_does(name):
    original = make(name)
    next_result(original)
    copies = [round_trip(original, protocol) for protocol in (0, 2, pickle.HIGHEST_PROTOCOL)]
    copies += [copy.copy(original), copy.deepcopy(original)]
    expected = next_result(original)
    for each in copies:
        assert type(each) is type(original)
        assert vars(each).keys() == vars(original).keys()
        assert next_result(each) == expected


@each_class
def test_an_estimator_that_holds_one_can_be_cloned(name):
    base = pytest.importorskip("sklearn.base")

    class Holder(base.BaseEstimator):
        def __init__(self, held):
            self.held = held

    original = Holder(make(name))
    assert next_result(base.clone(original).held) == next_result(original.held)


@each_class
def test_a_later_version_is_refused(name):
    instance = make(name)
    state = {"version": 2, "clashing_attributes": {}, "a new field": 0}
    with pytest.raises(aliquot.InvalidValueError, match=r"in version 2 .* upgrade aliquot"):
        load_with_state(type(instance), state)


def test_a_wrapped_function_pickles_as_a_public_call():
    sampler = rows.as_sampler(every_other_row)
    assert names_in_pickle(sampler) == {"aliquot.rows.as_sampler", f"{__name__}.every_other_row"}
    assert round_trip(sampler) == sampler
    assert copy.deepcopy(sampler) == sampler


def test_a_wrapped_lambda_can_be_sent_to_a_worker():
    cloudpickle = pytest.importorskip("cloudpickle")
    sampler = rows.as_sampler(lambda block: 0.25)
    data = cloudpickle.dumps(sampler)
    assert b"FromProbabilities" not in data
    assert next_result(pickle.loads(data)) == next_result(sampler)


OLD_CANDIDATE_STATE = {"_seed": 3, "_step": 0, "_device": "auto", "library": "numpy"}
OLD_PROBABILITIES = np.full(16, 1 / 16)


@pytest.mark.parametrize(
    ("make_equal", "state"),
    [
        (lambda: rows.Chunked(4, spacing=2), {"window": 4, "spacing": 2}),
        (lambda: rows.Balanced({1: 0.9}), {"rates": {1: 0.9}, "floor": 0.0}),
        (lambda: FromProbabilities(every_other_row), {"function": every_other_row}),
        (lambda: candidates.LogUniform(40, seed=3), OLD_CANDIDATE_STATE | {"_range_max": 40}),
        (
            lambda: candidates.FixedUnigram([1] * 16, seed=3),
            OLD_CANDIDATE_STATE
            | {
                "_range_max": 16,
                "_probabilities": OLD_PROBABILITIES,
                "_entries": alias_entries(OLD_PROBABILITIES),
            },
        ),
        (learned, OLD_CANDIDATE_STATE | {"_range_max": 40, "observed": ([5, 7], [90, 2**40])}),
    ],
)
def test_the_unversioned_state_of_the_first_releases_loads(make_equal, state):
    equal = make_equal()
    loaded = load_with_state(type(equal), state | {"version": 7})  # as a subclass may have had
    assert next_result(loaded) == next_result(equal)
    assert loaded.version == 7


class Annotated:
    """Gives a subclass attributes of its own, some with names that the pickled state also uses."""

    __slots__ = ()

    def annotate(self):
        self.version = 7
        self.device = "mine"
        self.bytes = [1, 2]
        self._private = "note"
        self.in_slot = 5
        return self

    def annotations(self):
        return self.version, self.device, self.bytes, self._private, self.in_slot


class AnnotatedRows(Annotated, rows.Stratified):
    __slots__ = ("in_slot",)


class AnnotatedCandidates(Annotated, candidates.LearnedUnigram):
    __slots__ = ("in_slot",)


class AnnotatedSketch(Annotated, QuantileSketch):
    __slots__ = ("in_slot",)

    def __init__(self):
        super().__init__(0.01, missing=4)


@pytest.mark.parametrize("duplicate", [round_trip, copy.deepcopy])
@pytest.mark.parametrize(
    "make_subclass", [AnnotatedRows, lambda: AnnotatedCandidates(40, seed=3), AnnotatedSketch]
)
def test_a_subclass_keeps_its_own_attributes(make_subclass, duplicate):
    original = make_subclass().annotate()
    next_result(original)
    duplicated = duplicate(original)
    assert type(duplicated) is type(original)
    assert duplicated.annotations() == (7, "mine", [1, 2], "note", 5)
    assert next_result(duplicated) == next_result(original)


@dataclass(frozen=True)
class VersionedChunked(rows.Chunked):
    version: int = 0


def test_a_frozen_dataclass_that_adds_a_field_keeps_them_all():
    assert round_trip(VersionedChunked(4, 2, version=9)) == VersionedChunked(4, 2, version=9)


class Guarded(candidates.Uniform):
    def __init__(self):
        super().__init__(40, seed=3)
        self.guard = threading.Lock()

    def __getstate__(self):
        state = super().__getstate__()
        del state["guard"]
        return state

    def __setstate__(self, state):
        super().__setstate__(state)
        self.guard = threading.Lock()


def test_a_subclass_can_leave_an_attribute_out_of_the_state():
    assert next_result(round_trip(Guarded())) == next_result(Guarded())
