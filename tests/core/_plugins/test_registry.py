import json
import os
import subprocess
import sys
from types import SimpleNamespace

import click
import pytest

import aliquot
from aliquot import Registry
from aliquot._cli import main


def plugin(name, **hooks):
    marked = {f"aliquot_{hook}": aliquot.hookimpl(function) for hook, function in hooks.items()}
    return SimpleNamespace(__name__=name, **marked)


def fail(*_):
    raise RuntimeError("out of order")


def python(code, **environment):
    done = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_importing_loads_nothing_heavy():
    loaded = python("import sys, aliquot; print(*sys.modules)").split()
    assert not {"numba", "cupy", "lance", "xgboost", "pyarrow", "click", "rich"} & set(loaded)


def test_a_given_plugin_belongs_to_its_registry_alone():
    registry = Registry(plugin("mine", row_samplers=lambda: {"all": lambda: lambda block: 1.0}))
    assert len(aliquot.sample(4, sampler="all", registry=registry)) == 4
    with pytest.raises(ValueError, match="unknown sampler 'all'"):
        aliquot.sample(4, sampler="all")


def test_two_claims_to_a_name_are_an_error_that_names_both():
    registry = Registry(plugin("rival", row_samplers=lambda: {"uniform": aliquot.rows.Chunked}))
    with pytest.raises(aliquot.PluginError, match=r"'rival' .* and 'builtin' .* 'uniform'"):
        registry.row_sampler("uniform")
    assert isinstance(registry.row_sampler("chunked"), aliquot.rows.Chunked)


@pytest.mark.parametrize(
    ("hooks", "message"),
    [
        ({"row_samplers": fail}, "failed in aliquot_row_samplers: RuntimeError: out of order"),
        ({"row_samplers": lambda: 3}, "failed in aliquot_row_samplers: TypeError"),
        (
            {"row_sampler": lambda: None},
            "could not be loaded: .*unknown hook 'aliquot_row_sampler'",
        ),
        ({"on_event": lambda wrong: 0}, "could not be loaded: .*wrong"),
    ],
)
def test_a_broken_plugin_is_named_and_the_rest_go_on(hooks, message):
    with pytest.warns(aliquot.AliquotWarning, match=f"plugin 'broken' {message}"):
        assert len(aliquot.sample(9, 3, registry=Registry(plugin("broken", **hooks)))) == 3


def test_a_failing_factory_names_its_plugin():
    with pytest.raises(aliquot.PluginError, match=r"'mine' could not make .*'x'.*out of order"):
        Registry(plugin("mine", row_samplers=lambda: {"x": fail})).row_sampler("x")


def test_listeners_hear_a_phase_to_its_end_and_a_broken_one_is_dropped():
    heard = []
    listener = plugin("ear", on_event=lambda event: heard.append((event.kind, event.done)))
    registry = Registry(plugin("broken", on_event=lambda event: fail()), listener)

    def work():
        with registry.phase("work") as phase:
            phase.reach(0.25)
            raise KeyboardInterrupt

    with pytest.warns(aliquot.AliquotWarning) as caught, pytest.raises(KeyboardInterrupt):
        work()
    assert len(caught) == 1
    assert heard == [("start", 0), ("progress", 0.25), ("end", 0.25)]


@pytest.mark.slow
def test_entry_points_are_listed_with_their_origin_and_their_faults(tmp_path):
    (tmp_path / "good.py").write_text(
        "import aliquot\n"
        "@aliquot.hookimpl\n"
        "def aliquot_row_samplers(): return {'fine': aliquot.rows.Uniform}\n"
    )
    (info := tmp_path / "outside-1.2.dist-info").mkdir()
    (info / "METADATA").write_text("Name: outside\nVersion: 1.2\n")
    (info / "entry_points.txt").write_text("[aliquot]\nbad = no_such\ngood = good\noff = good\n")
    code = "from aliquot._cli import main; main(['plugins', '--json'])"
    out = python(code, PYTHONPATH=str(tmp_path), ALIQUOT_DISABLED_PLUGINS="off")
    listed = {entry.pop("name"): entry for entry in json.loads(out)}
    offers = {"sampler": ["fine"]}
    assert listed["good"] == {"origin": "outside 1.2, good", "offers": offers, "unavailable": []}
    assert "No module named 'no_such'" in listed["bad"]["unavailable"][0]
    assert "off" not in listed


def test_a_plugin_without_its_host_says_what_to_install(capsys):
    needy = plugin(
        "needy",
        requires=lambda: {"no_such_host": "pip install host"},
        commands=lambda: [click.Command("go", callback=fail)],
    )
    registry = Registry(needy, installed=False)
    assert main(["plugins"], registry) == main(["--help"], registry) == 0
    reason = "needs the module 'no_such_host'; install it with: pip install host"
    assert f"unavailable: {reason}" in capsys.readouterr().out
    assert main(["go"], registry) == 2
    assert capsys.readouterr().err == f"aliquot: error: the command 'go' {reason}\n"


@pytest.mark.slow
def test_kernels_compile_where_no_cache_can_be_written(tmp_path):
    (blocked := tmp_path / "file").touch()
    code = "import aliquot; print(len(aliquot.sample(100, 7)))"
    assert python(code, NUMBA_CACHE_DIR=str(blocked / "cache")) == "7\n"
