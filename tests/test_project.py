import ast
import importlib
import re
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import aliquot._columns
import aliquot._indexes
import aliquot._plumbing
import aliquot._routing
import aliquot._trees

ROOT = Path(__file__).parents[1]
EXAMPLE = re.compile(
    r"```python\n(?P<code>.*?)```"
    r"(?:\n\n(?:<!-- Figures vary in lines (?P<varying>[\d, ]+)\. -->\n)?"
    r"```text\n(?P<shown>.*?)```)?",
    re.DOTALL,
)
PAGES = {page.name: page.read_text() for page in sorted(ROOT.glob("docs/**/*.md"))}


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page, text in PAGES.items() if "```python" in text])
def test_the_examples_in_the_docs_run_and_print_what_is_shown(page, tmp_path, monkeypatch, capsys):
    skip_without_the_libraries_of(page)
    monkeypatch.chdir(tmp_path)
    names = {}
    for example in EXAMPLE.finditer(PAGES[page]):
        exec(compile(example["code"], page, "exec"), names)
        varying = [int(number) for number in re.findall(r"\d+", example["varying"] or "")]
        printed = capsys.readouterr().out
        assert lines_of(printed, varying) == lines_of(example["shown"] or "", varying)


@pytest.mark.slow
@pytest.mark.parametrize("page", ["xgboost-quick-start.md", "lancedb-quick-start.md"])
def test_a_quick_start_shows_what_aliquot_run_prints(page, tmp_path):
    skip_without_the_libraries_of(page)
    console = re.search(r"```console\n\$ aliquot run (\S+)\n(.*?)```", PAGES[page], re.DOTALL)
    name, shown = console.groups()
    (tmp_path / name).write_text(EXAMPLE.search(PAGES[page])["code"])
    command = [sys.executable, "-m", "aliquot", "run", "--strict", name]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert without_seconds(shown) <= without_seconds(done.stdout + done.stderr)


def skip_without_the_libraries_of(page):
    imports = r"^(?:import|from) (lancedb|lance|xgboost|sklearn|optuna)"
    for library in re.findall(imports, PAGES[page], re.MULTILINE):
        pytest.importorskip(library)


def lines_of(output, varying):
    """Return each line's words, with no figures in the lines that differ among machines."""
    lines = output.strip().splitlines()
    for number in varying:
        lines[number - 1] = re.sub(r"-?\d[\d,.%-]*", " 0 ", lines[number - 1])
    return [line.split() for line in lines]


def without_seconds(output):
    return {
        " ".join(re.sub(r"\d+\.\d\d(?=  \w)", "", line).split()) for line in output.splitlines()
    }


def test_every_public_name_has_a_use_in_the_manual():
    manual = "".join(text for page, text in PAGES.items() if page != "api.md")
    code = " ".join(re.findall(r"```.*?```|`[^`]+`", manual, re.DOTALL))
    packages = re.findall(r"^::: (\S+)", PAGES["api.md"], re.MULTILINE)
    packages.remove("aliquot.hookspecs")
    assert len(packages) > 10
    public = {name for each in packages for name in importlib.import_module(each).__all__}
    public -= {"load_ipython_extension", "unload_ipython_extension"}  # `%load_ext` calls these
    assert not public - {*re.findall(r"\w+", code)}


def test_plugins_use_only_public_names_of_the_core_and_what_it_exports_for_them():
    used = set()
    for file in ROOT.glob("plugins/**/*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom):
                used |= {f"{node.module}.{alias.name}" for alias in node.names}
            elif isinstance(node, ast.Attribute):
                used.add(ast.unparse(node))
    names = [name for name in used if re.fullmatch(r"aliquot\.[\w.]+", name)]
    assert "aliquot.hookimpl" in names
    shared = aliquot._columns, aliquot._indexes, aliquot._plumbing, aliquot._routing, aliquot._trees
    exported = [f"{module.__name__}.{name}" for module in shared for name in module.__all__]
    exported.append("aliquot._lazy.lazy_exports")  # it must load without NumPy
    assert not [name for name in names if "._" in name and name not in exported]


def test_no_module_imports_itself_in_a_circle_even_for_types():
    packages = "aliquot", "aliquot_lance", "aliquot_xgboost"
    graph = pytest.importorskip("grimp").build_graph(*packages, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert "aliquot.hookspecs" in TopologicalSorter(imports).static_order()
