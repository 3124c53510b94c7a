"""`aliquot run`, `ALIQUOT_ENABLE` and `%load_ext aliquot`, each in a process of its own."""

import re
import signal
import sys
import textwrap
from pathlib import Path

import pytest

RUN = "-m", "aliquot", "run"
NOTHING = "aliquot has seen no call that it could take over\n"
SHOW = """
    import pickle, sys
    class Own: ...
    pickle.dumps(Own())
    print(__name__, sys.argv, sys.path[0], sys.flags, globals().get("__file__"), input())
    print("complaint", file=sys.stderr)
"""
TRAIN = """
    from xgboost import DMatrix, train
    import aliquot_xgboost
    rows = DMatrix([[1], [2], [3]], [1, 2, 3])
    for method in "hist", "hist", "exact":
        report = aliquot_xgboost.report(train({"tree_method": method}, rows))
        print(report and report.grower)
"""


def table_in(text):
    """Return the lines of a summary, without their seconds."""
    lines = text.partition("outcome\n")[2].splitlines()
    return [re.sub(r" +", " ", re.sub(r"\d+\.\d\d", "", line)) for line in lines]


@pytest.mark.parametrize(
    "program",
    [
        ["job.py", "--strict", "-h", "two words", "", "--"],
        ["-m", "job", "-m", "1"],
        ["-c", "import job", "--help"],
    ],
)
def test_a_program_sees_what_it_would_under_python(python, program):
    stock = python("-O", *program, program=SHOW, stdin="typed")
    ours = python("-O", *RUN, *program, program=SHOW, stdin="typed")
    assert "typed" in stock.stdout
    assert (ours.stdout, ours.stderr) == (stock.stdout, stock.stderr + NOTHING)


INTERRUPTED = """
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with none
signal.raise_signal(signal.SIGINT)
"""


@pytest.mark.parametrize(
    ("program", "status"),
    [
        ("raise SystemExit(7)", 7),
        ("1 / 0", 1),
        ("import signal; signal.raise_signal(signal.SIGTERM)", -signal.SIGTERM),
        (INTERRUPTED, -signal.SIGINT),
    ],
)
def test_the_exit_status_and_the_traceback_are_the_programs(python, program, status):
    ours = python(Path(sys.executable).with_name("aliquot"), "run", "job.py", program=program)
    assert ours.returncode == status
    summary = "" if status == -signal.SIGTERM else NOTHING
    assert ours.stderr == python("job.py", program=program).stderr + summary


def test_pythons_own_flags_and_a_strict_variable_are_kept(python):
    program = "import os; print(__debug__, os.environ['ALIQUOT_ENABLE'])"
    ran = python("-Om", "aliquot", "run", "-c", program, ALIQUOT_ENABLE="strict")
    assert ran.stdout == "False strict\n"


def test_no_program_is_an_error_and_help_is_given(python):
    refused = python(*RUN, "--strict")
    assert refused.returncode == 2
    assert "no program is given" in refused.stderr
    assert "-m MODULE" in python(*RUN, "--help").stdout


def test_a_program_without_a_host_imports_only_aliquot_and_its_loader_and_neither_if_unset(python):
    program = "import sys; print(*{name.partition('.')[0] for name in sys.modules})"
    unset = {*python("job.py", program=program).stdout.split()}
    assert "aliquot" not in unset
    for enabled in (
        python("job.py", program=program, ALIQUOT_ENABLE="1"),
        python(*RUN, "job.py", program=program),
    ):
        imported = {*enabled.stdout.split()} - unset - sys.stdlib_module_names
        assert imported == {"aliquot", "lazy_loader"}


def test_a_misspelt_value_of_the_variable_is_reported(python):
    assert "not 'ture', so it is ignored" in python("-c", "", ALIQUOT_ENABLE="ture").stderr


@pytest.mark.slow
class TestWithXGBoost:
    @pytest.fixture(autouse=True)
    def _needs_xgboost(self):
        pytest.importorskip("xgboost")

    def test_the_run_ends_with_each_kind_of_call(self, python):
        ran = python(*RUN, "job.py", program=TRAIN)
        assert ran.stdout.split() == ["aliquot", "aliquot", "xgboost"]
        assert table_in(ran.stderr) == [
            "xgb.train 2 0 taken over",
            "xgb.train 1 0 left alone, because of exact",
        ]

    def test_strict_ends_the_run_at_a_call_that_is_left_alone(self, python):
        ran = python(*RUN, "--strict", "job.py", program=TRAIN)
        assert (ran.returncode, ran.stdout.split()) == (1, ["aliquot", "aliquot"])
        assert "AliquotError: aliquot is strict, and would have to leave xgb.train" in ran.stderr

    @pytest.mark.parametrize(
        ("variables", "first"),
        [
            ({"ALIQUOT_ENABLE": "1"}, "aliquot"),
            ({"ALIQUOT_ENABLE": "0"}, "None"),
            ({"ALIQUOT_ENABLE": "1", "ALIQUOT_DISABLED_PLUGINS": "xgboost"}, "None"),
        ],
    )
    def test_the_variable_switches_it_on(self, python, variables, first):
        assert python("job.py", program=TRAIN, **variables).stdout.split()[0] == first

    def test_a_plugin_may_be_what_imports_its_host(self, python):
        program = "from aliquot_xgboost import XGBRegressor, train\n" + textwrap.dedent(TRAIN)
        ran = python("-W", "error", *RUN, "job.py", program=program)
        assert ran.stdout.split() == ["aliquot", "aliquot", "xgboost"]

    def test_ipython_loads_it_as_an_extension(self, python):
        pytest.importorskip("IPython")
        cells = "%load_ext aliquot\n%run job.py\n%unload_ext aliquot\n%run job.py"
        ran = python("-m", "IPython", "-c", cells, program=TRAIN, IPYTHONDIR="ipython")
        assert ran.stdout.split()[-6:] == ["aliquot", "aliquot", "xgboost", "None", "None", "None"]


@pytest.mark.slow
def test_lancedbs_calls_are_listed_and_a_scalar_index_is_no_error_when_strict(python):
    pytest.importorskip("lancedb")
    program = """
        import lancedb, numpy as np
        from lancedb.index import BTree, IvfFlat
        vectors = np.random.default_rng(0).random((600, 8), "f4")
        rows = [{"id": number, "vector": vector} for number, vector in enumerate(vectors)]
        table = lancedb.connect("db").create_table("t", rows)
        table.create_index("id", config=BTree())
        table.create_index("vector", config=IvfFlat())
        table.add(rows)
        table.optimize()
    """
    ran = python(*RUN, "--strict", "job.py", program=program)
    assert ran.returncode == 0, ran.stderr
    assert table_in(ran.stderr) == [
        "LanceDB's create_index 1 0 taken over",
        "LanceDB's create_index 1 0 left alone, because the index is not of vectors",
        "LanceDB's optimize 1 0 taken over",
    ]
