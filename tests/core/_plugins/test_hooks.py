"""pluggy's options, the choice of a device, and what a source is told."""

from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import aliquot
from aliquot import Registry, hookimpl
from aliquot.backends import Backend
from aliquot.rows import Chunked, Uniform
from aliquot.sources import open_source

FIRST, LAST = {"tryfirst": True}, {"trylast": True}


def plugin(name, hook, function, **options):
    return SimpleNamespace(__name__=name, **{f"aliquot_{hook}": hookimpl(function, **options)})


@pytest.mark.parametrize("hook", ["on_event", "open_source"])
def test_hooks_are_called_in_the_order_given_unless_they_ask_to_be_first_or_last(hook):
    calls, options = [], {"e": LAST, "c": {}, "a": FIRST, "f": LAST, "d": {}, "b": FIRST}
    plugins = [plugin(n, hook, lambda n=n: calls.append(n), **o) for n, o in options.items()]
    registry = Registry(*plugins, installed=False)
    with registry.phase("work"):
        assert open_source(np.ones((3, 1)), registry=registry).n_rows == 3  # built-ins are last
        assert calls == list("abcdef")


@pytest.mark.parametrize(("options", "winner"), [(FIRST, Chunked), (LAST, Uniform)])
def test_tryfirst_takes_a_contested_name_and_trylast_gives_it_up(options, winner):
    rival = plugin("rival", "row_samplers", lambda: {"uniform": Chunked}, **options)
    assert isinstance(Registry(rival).row_sampler("uniform"), winner)


def test_a_wrapper_can_change_the_source_that_another_plugin_opened():
    def first_column():
        return (source := (yield)).narrow(source.names[:1])

    registry = Registry(plugin("narrow", "open_source", first_column, wrapper=True))
    assert aliquot.sketch({"a": [1], "b": [2]}, registry=registry).names == ("a",)


def test_a_wrapper_can_add_offers_and_answers_for_them():
    def more():
        return [*(yield), {"broken": lambda: 1 / 0}]

    registry = Registry(plugin("more", "row_samplers", more, wrapper=True))
    assert isinstance(registry.row_sampler("uniform"), Uniform)
    with pytest.raises(aliquot.PluginError, match="plugin 'more' could not make"):
        registry.row_sampler("broken")


def test_a_wrapper_of_the_older_kind_runs_around_the_listeners():
    calls = []

    def around(event):
        calls.append(f"before {event.kind}")
        yield
        calls.append("after")

    listener = plugin("ear", "on_event", lambda: calls.append("heard"))
    with Registry(listener, plugin("around", "on_event", around, hookwrapper=True)).phase("work"):
        assert calls == ["before start", "heard", "after"]


def test_a_wrapper_that_cannot_work_is_refused_by_name():
    def requires():
        return (yield)

    with pytest.warns(aliquot.AliquotWarning, match="'odd' .* aliquot_requires cannot have a wrap"):
        Registry(plugin("odd", "requires", requires, wrapper=True))


class Accelerator(Backend):
    def __init__(self, index=None):
        self.index = index

    @staticmethod
    def device_of(array):
        return getattr(array, "accelerator", None)


@pytest.mark.parametrize("priority", [-1, 5])
def test_a_backend_claims_its_own_arrays_and_is_preferred_only_if_it_says_so(priority):
    kind = type("Kind", (Accelerator,), {"priority": priority})
    registry = Registry(plugin("mine", "backends", lambda: {"mine": kind}))
    assert registry.backend("auto", SimpleNamespace(accelerator=3)).index == 3
    assert type(registry.backend("auto", np.ones(1))) is type(registry.backend("cpu"))
    assert isinstance(registry.backend(), kind) == (priority > 0)


def test_a_bad_number_of_threads_is_refused_even_for_the_smallest_job(monkeypatch):
    monkeypatch.setenv("ALIQUOT_NUM_THREADS", "none")
    with pytest.raises(aliquot.InvalidValueError, match="ALIQUOT_NUM_THREADS"):
        aliquot.sample(2, 1)


@pytest.mark.parametrize(
    ("call", "options", "told"),
    [
        ("sketch", {"columns": ["b"], "weight": "c"}, ["b", "c"]),
        ("sketch", {"columns": "b", "weight": np.ones(2)}, ["b"]),
        ("sketch", {"columns": [1]}, None),
        ("sketch", {"weight": "c"}, None),
        ("sketch", {"columns": ["b"], "filter": pc.field("a") > 0}, None),
        ("matrix", {"columns": ["b"], "label": "a", "weight": np.ones(2)}, ["b", "a"]),
        ("matrix", {"columns": ["b"], "label": "a", "filter": pc.field("c") > 0}, None),
        ("matrix", {"label": "a"}, None),
    ],
)
def test_a_source_is_told_of_all_the_columns_that_will_be_read_or_of_none(call, options, told):
    heard, table = [], pa.table(dict.fromkeys("abc", (1.0, 2.0)))

    def opener(data, columns):
        if isinstance(data, str):
            heard.append(columns)
            return open_source(table.select(columns or [*"abc"]))
        return None

    if call == "matrix":
        pytest.importorskip("xgboost")
    package = pytest.importorskip("aliquot_xgboost") if call == "matrix" else aliquot
    getattr(package, call)("mine", registry=Registry(plugin("p", "open_source", opener)), **options)
    assert heard == [told]


def test_a_wrapper_that_copies_the_answers_leaves_each_offer_its_owner():
    def copying():
        return [dict(answer) for answer in (yield)]

    offers = {"uniform": Chunked, "broken": lambda: 1 / 0}
    rival = plugin("rival", "row_samplers", lambda: offers, tryfirst=True)
    registry = Registry(plugin("copy", "row_samplers", copying, wrapper=True), rival)
    assert isinstance(registry.row_sampler("uniform"), Chunked)
    with pytest.raises(aliquot.PluginError, match="plugin 'rival' could not make"):
        registry.row_sampler("broken")


@pytest.mark.parametrize(
    ("hook", "result"), [("sketchers", None), ("sketchers", {"a": 1}), ("open_source", 3)]
)
def test_a_wrapper_that_returns_the_wrong_thing_is_named(hook, result):
    def wrong():
        yield
        return result

    with pytest.raises(aliquot.PluginError, match=f"wrapper of aliquot_{hook} in plugin 'odd'"):
        aliquot.sketch([1.0], registry=Registry(plugin("odd", hook, wrong, wrapper=True)))


def test_a_source_that_only_looks_like_one_is_refused_by_its_class():
    lookalike = plugin("duck", "open_source", lambda: SimpleNamespace(batches=None))
    with pytest.raises(aliquot.PluginError, match=r"types\.SimpleNamespace, which does not"):
        open_source(np.ones(3), registry=Registry(lookalike))
