import copy
import pickle
import pickletools

import lance
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import aliquot
from aliquot_lance import Sampler
from aliquot_lance._tables import row_filter


@pytest.fixture(scope="module", params=[False, True], ids=["addresses", "stable ids"])
def dataset(request, tmp_path_factory):
    ids = np.arange(5000)
    table = pa.table({"id": ids, "kind": np.where(ids % 50, "usual", "rare"), "My Size": ids % 7})
    options = {"max_rows_per_file": 1100, "enable_stable_row_ids": request.param}
    dataset = lance.write_dataset(table, tmp_path_factory.mktemp("data"), **options)
    dataset.delete("id % 11 = 1")
    dataset.update({"id": "id"}, where="id % 13 = 2")
    dataset.create_scalar_index("id", "BTREE")
    return dataset


def read(sampler, dataset, **options):
    return pa.Table.from_batches(sampler(dataset, **options))


@pytest.mark.parametrize("name", ["chunked", "uniform", "reservoir", "bernoulli"])
@pytest.mark.parametrize("filter", [None, "id > 1000 AND `My Size` = 3", pc.field("id") < 2500])
def test_it_yields_the_samplers_rows_among_those_that_pass(dataset, name, filter, monkeypatch):
    monkeypatch.setattr(row_filter, "_CHUNK_BYTES", 100)
    passing = dataset.to_table(filter=filter, with_row_id=True, use_scalar_index=False)
    sampler = Sampler(300, name, seed=4)
    assert isinstance(sampler, lance.sampler.Sampler)
    sampler.set_epoch(2)
    batches = list(sampler(dataset, filter=filter, batch_size=64, with_row_id=True))
    expected = passing.take(aliquot.sample(len(passing), 300, name, 4, 2).indices)
    assert pa.Table.from_batches(batches).to_pydict() == expected.to_pydict()
    assert {len(batch) for batch in batches[:-1]} == {64}
    assert sampler.sample_reads > 0 < sampler.sample_bytes


def test_a_sampler_reads_its_columns_and_gives_its_weights(dataset):
    sampler = Sampler(rate=0.1, sampler="balanced", label="kind", weights_as="w")
    table = read(sampler, dataset, columns={"k": "upper(kind)"}, filter="id < 4000")
    rare = table.filter(pc.field("k") == "RARE")
    assert rare["w"].to_pylist() == [1] * dataset.count_rows("id < 4000 AND kind = 'rare'")
    assert pc.sum(table["w"]).as_py() == pytest.approx(dataset.count_rows("id < 4000"), rel=0.2)
    heavy = read(Sampler(500, "weighted", weight="My Size"), dataset)
    assert pc.min(heavy["My Size"]).as_py() == 1


@given(size=st.integers(5, 6000), world_size=st.integers(1, 5))
@settings(max_examples=10)
def test_workers_share_the_sample(dataset, size, world_size):
    samplers = [Sampler(size, rank=rank, world_size=world_size) for rank in range(world_size)]
    parts = [read(sampler, dataset, columns=["id"])["id"].to_pylist() for sampler in samplers]
    whole = read(Sampler(size), dataset, columns=["id"])["id"].to_pylist()
    assert {len(part) for part in parts} == {len(whole) // world_size}
    assert sorted(id for part in parts for id in part) == sorted(
        whole[: len(parts[0]) * world_size]
    )
    assert all(whole.index(part[0]) <= len(whole) / 100 + world_size for part in parts)


def test_a_filter_that_nothing_passes_yields_nothing(dataset):
    assert list(Sampler(10)(dataset, filter="id < 0")) == []


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (lambda: Sampler(5), {"filter": "no = 1"}, "bad filter"),
        (lambda: Sampler(5), {"columns": ["no"]}, "bad columns"),
        (lambda: Sampler(5, "stratified"), {}, "needs label="),
        (lambda: Sampler(5, "stratified", label="no"), {}, "bad columns"),
        (lambda: Sampler(5, weights_as="id"), {}, "a column already"),
        (lambda: Sampler(), {}, "needs a size or rate"),
        (lambda: Sampler(5, rank=2, world_size=2), {}, "rank must be under"),
    ],
)
def test_a_mistake_names_its_cause(dataset, make, options, message):
    with pytest.raises(aliquot.AliquotError, match=message):
        read(make(), dataset, **options)


class Tagged(Sampler):
    """A user's subclass, whose attributes have the names of keys of the pickled state."""

    __slots__ = ("tag",)

    def __init__(self):
        super().__init__(40, "uniform", seed=5)
        self.tag = "mine"
        self.version = 7
        self.seed = "not the sampler's"


def pickled_and_loaded(sampler):
    return pickle.loads(pickle.dumps(sampler))


@pytest.mark.parametrize("duplicate", [pickled_and_loaded, copy.deepcopy, copy.copy])
def test_a_copy_yields_the_same_rows(dataset, duplicate):
    options = {"label": "kind", "weights_as": "w", "rank": 1, "world_size": 2}
    sampler = Sampler(rate=0.1, sampler="balanced", seed=3, **options)
    sampler.set_epoch(4)
    expected = read(sampler, dataset)
    again = duplicate(sampler)
    assert again.sample_bytes == sampler.sample_bytes
    assert read(again, dataset) == expected


@pytest.mark.parametrize("duplicate", [pickled_and_loaded, copy.deepcopy])
def test_a_copy_of_a_subclass_keeps_its_own_attributes(dataset, duplicate):
    again = duplicate(Tagged())
    assert (again.tag, again.version, again.seed) == ("mine", 7, "not the sampler's")
    assert read(again, dataset) == read(Sampler(40, "uniform", seed=5), dataset)


def test_a_pickle_names_the_public_class_and_no_private_attribute():
    operations = pickletools.genops(pickle.dumps(Sampler(40)))
    names = [argument for _, argument, _ in operations if isinstance(argument, str)]
    assert names[:3] == ["aliquot_lance", "Sampler", "version"]
    assert not [name for name in names if name.startswith(("_", "aliquot_lance."))]


def test_the_unversioned_state_of_the_releases_loads(dataset):
    state = {
        "_size": 40,
        "_sampler": aliquot.rows.Uniform(),
        "_rate": None,
        "_seed": 5,
        "_epoch": 0,
        "_weights_as": None,
        "_named": {},
        "_rank": 0,
        "_world_size": 1,
        "sample_reads": 0,
        "sample_bytes": 0,
        "version": 7,
    }
    sampler = Tagged.__new__(Tagged)
    sampler.__setstate__((state, {"tag": "mine"}))
    assert (sampler.tag, sampler.version) == ("mine", 7)
    assert read(sampler, dataset) == read(Sampler(40, "uniform", seed=5), dataset)


def test_the_state_of_a_later_release_is_refused():
    state = Sampler(40).__getstate__() | {"version": 2}
    with pytest.raises(aliquot.InvalidValueError, match=r"version 2.*upgrade aliquot"):
        Sampler.__new__(Sampler).__setstate__(state)
