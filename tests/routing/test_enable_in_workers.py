"""`enable` reaches the processes that a program starts, and the summary has their calls."""

import pytest

pytest.importorskip("xgboost")
pytestmark = pytest.mark.slow

FIT = """
    import aliquot, aliquot_xgboost

    def grower(_):
        import xgboost
        booster = xgboost.train({}, xgboost.DMatrix([[1], [2], [3]], [1, 2, 3]))
        report = aliquot_xgboost.report(booster)
        return report and report.grower

    def counts():
        return [(line.call, line.calls, line.in_workers) for line in aliquot.summary().lines]
"""


@pytest.mark.parametrize("method", ["spawn", "fork", "forkserver"])
def test_a_pool_of_multiprocessing_is_reached_and_no_file_is_left(python, tmp_path, method):
    program = f"""{FIT}
    if __name__ == "__main__":
        import multiprocessing
        with aliquot.enable(), multiprocessing.get_context("{method}").Pool(2) as pool:
            print(*pool.map(grower, range(3)), grower(0), counts())
    """
    ran = python("job.py", program=program)
    assert ran.stdout == "aliquot aliquot aliquot aliquot [('xgb.train', 4, 3)]\n", ran.stderr
    assert not [*(tmp_path / "tmp").glob("aliquot*")]


def test_joblibs_workers_follow_enable_and_disable_although_it_keeps_them(python):
    program = f"""{FIT}
    import joblib, os

    def show():
        print(*set(joblib.Parallel(2)(map(joblib.delayed(grower), range(2)))))

    before = dict(os.environ)
    show()
    with aliquot_xgboost.enable():
        show()
    show()
    print(counts(), [name for name in os.environ if "ALIQUOT" in name and name not in before])
    """
    ran = python("job.py", program=program)
    assert ran.stdout == "None\naliquot\nNone\n[('xgb.train', 2, 2)] []\n", ran.stderr


def test_the_example_runs_every_fold_of_its_search_on_aliquot(python, request):
    example = request.config.rootpath / "examples" / "grid_search.py"
    ran = python("-m", "aliquot", "run", "--strict", example, "3000")
    assert ran.returncode == 0, ran.stderr
    call, calls, in_workers, _, *outcome = ran.stderr.splitlines()[-1].split()
    assert (call, calls, in_workers, outcome) == ("fit", "19", "18", ["taken", "over"])


@pytest.mark.parametrize("turns", [[False, True, False], [True, False, True]])
def test_a_fork_servers_children_follow_enable_and_disable(python, turns):
    program = f"""{FIT}
    if __name__ == "__main__":
        import multiprocessing
        for is_on in {turns}:
            aliquot.enable() if is_on else aliquot.disable()
            with multiprocessing.get_context("forkserver").Pool(1) as pool:
                print(pool.apply(grower, [0]) == "aliquot")
    """
    ran = python("job.py", program=program)
    assert ran.stdout.split() == list(map(str, turns)), ran.stderr
