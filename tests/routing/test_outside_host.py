"""An outside plugin takes over a host of its own, through the hook and an entry point."""

import importlib
import sys

import pytest

import aliquot

HOST = """
def total(numbers):
    return "host", sum(numbers)
"""
PLUGIN = """
import aliquot

def total(call):
    if len(call.named()["numbers"]) > 2:
        call.leave("there are over two numbers")
        return call.by_host()
    return "plugin", sum(call.named()["numbers"])

@aliquot.hookimpl
def aliquot_enable(host, patches):
    patches.route(host, "total", "abacus.total", total)
"""


@pytest.fixture
def site(tmp_path, monkeypatch):
    (tmp_path / "abacus.py").write_text(HOST)
    (tmp_path / "quick_abacus.py").write_text(PLUGIN)
    metadata = tmp_path / "quick_abacus-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: quick-abacus\nVersion: 1")
    points = "[aliquot.hosts]\nabacus = quick_abacus\nnot_installed = quick_abacus"
    (metadata / "entry_points.txt").write_text(points)
    monkeypatch.syspath_prepend(tmp_path)
    yield tmp_path
    aliquot.disable()
    for name in "abacus", "quick_abacus":
        sys.modules.pop(name, None)


def test_the_host_is_patched_when_it_is_imported_and_its_calls_are_recorded(site):
    finders = list(sys.meta_path)
    with aliquot.enable():
        assert "quick_abacus" not in sys.modules
        assert importlib.util.find_spec("not_installed") is None
        abacus = importlib.import_module("abacus")
        total = abacus.total
        assert [total([1, 2]), total([1, 2, 3])] == [("plugin", 3), ("host", 6)]
    assert total([1, 2]) == abacus.total([1, 2]) == ("host", 3)
    assert type(abacus.__loader__).__name__ == "SourceFileLoader"
    assert sys.meta_path == finders
    lines = [line[:4] for line in aliquot.summary().lines if line.call == "abacus.total"]
    assert lines == [
        ("abacus.total", None, 1, 0),
        ("abacus.total", "there are over two numbers", 1, 0),
    ]


def test_disable_leaves_a_later_patch_in_place_and_that_reaches_the_host(site):
    abacus = importlib.import_module("abacus")
    aliquot.enable()
    ours = abacus.total
    abacus.total = lambda numbers: ("theirs", *ours(numbers))
    aliquot.disable()
    assert abacus.total([1]) == ("theirs", "host", 1)


def test_a_broken_plugin_is_reported_and_its_host_still_imports(site):
    (site / "quick_abacus.py").write_text(PLUGIN + "    1 / 0")
    with aliquot.enable(), pytest.warns(aliquot.AliquotWarning, match="could not patch abacus"):
        assert importlib.import_module("abacus").total([1]) == ("host", 1)


def test_a_misspelt_hook_is_reported(site):
    (site / "quick_abacus.py").write_text(PLUGIN.replace("aliquot_enable", "aliquot_enabel"))
    with aliquot.enable(), pytest.warns(aliquot.AliquotWarning, match="no hook aliquot_enable"):
        importlib.import_module("abacus")


def test_a_patch_that_fails_later_does_not_fail_that_import(site):
    (site / "beads.py").write_text("")
    (site / "quick_abacus.py").write_text(PLUGIN + "    patches.when_imported('beads', abs)")
    with aliquot.enable():
        abacus = importlib.import_module("abacus")
        with pytest.warns(aliquot.AliquotWarning, match="could not patch beads"):
            importlib.import_module("beads")
        assert abacus.total([1]) == ("host", 1)


def test_a_static_method_stays_one():
    class Abacus:
        total = staticmethod(sum)

    patches = aliquot.hosts.Patches()
    patches.route(Abacus, "total", "Abacus.total", lambda call: -call.by_host())
    assert Abacus().total([1, 2]) == -3
    patches.undo()
    assert Abacus().total([1, 2]) == 3
