"""aliquot as users install it, in an environment of its own outside the checkout."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

pytest.importorskip("xgboost")
pytest.importorskip("hatchling")
pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
OFFLINE = "--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check"
JOB = """
from xgboost import DMatrix, train
booster = train({}, DMatrix([[1], [2], [3]], [1, 2, 3]))
import aliquot, aliquot_xgboost
print(aliquot.__file__, aliquot_xgboost.report(booster) is not None)
"""


def run(*command, cwd, **variables):
    environment = os.environ | variables
    ran = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    return ran


def copy_of_the_project(folder):
    for name in "core", "plugins":
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in "pyproject.toml", "README.md", "LICENSE":
        shutil.copy(ROOT / name, folder)
    return folder


def wheel(project):
    run(sys.executable, "-m", "pip", "wheel", *OFFLINE, ".", cwd=project)
    return next(project.glob("*.whl"))


def git_url(project):
    author = "-c", "user.name=aliquot", "-c", "user.email=aliquot@example.invalid"
    for command in ["init"], ["add", "."], [*author, "commit", "-m", "Everything"]:
        run("git", *command, cwd=project)
    return f"git+{project.as_uri()}"


def new_environment(folder):
    """Make an environment that borrows every package of the tests' own, except aliquot."""
    run(sys.executable, "-m", "venv", "--without-pip", folder, cwd=folder.parent)
    borrowed = folder.with_name("borrowed")
    borrowed.mkdir()
    for package in Path(sysconfig.get_path("purelib")).iterdir():
        if "aliquot" not in package.name:
            (borrowed / package.name).symlink_to(package)
    (next(folder.glob("lib/*/site-packages")) / "a_loan.pth").write_text(str(borrowed))
    return folder


@pytest.mark.parametrize("source", [wheel, git_url])
def test_the_launcher_and_the_variable_work_and_uninstalling_leaves_nothing(source, tmp_path):
    requirement = source(copy_of_the_project(tmp_path / "project"))
    environment = new_environment(tmp_path / "environment")
    python = environment / "bin" / "python"
    before = set(environment.rglob("*"))
    run(python, "-m", "pip", "install", *OFFLINE, requirement, cwd=tmp_path)

    launched = run(environment / "bin" / "aliquot", "run", "-c", JOB, cwd=tmp_path)
    assert launched.stdout.startswith(str(environment))
    assert launched.stdout.endswith("True\n")
    assert launched.stderr.endswith("taken over\n")
    assert run(python, "-c", JOB, cwd=tmp_path, ALIQUOT_ENABLE="1").stdout.endswith("True\n")
    assert run(python, "-c", JOB, cwd=tmp_path).stdout.endswith("False\n")

    run(python, "-m", "pip", "uninstall", "--yes", "aliquot", cwd=tmp_path)
    assert set(environment.rglob("*")) == before
    assert run(python, "-c", "", cwd=tmp_path, ALIQUOT_ENABLE="1").stderr == ""
