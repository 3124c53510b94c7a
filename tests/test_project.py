import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import aliquot._columns
import aliquot._indexes
import aliquot._routing
import aliquot._trees

ROOT = Path(__file__).parents[1]
EXAMPLE = re.compile(r"```python\n(.*?)```(?:\n\n```text\n(.*?)```)?", re.DOTALL)
PAGES = {page.name: EXAMPLE.findall(page.read_text()) for page in sorted(ROOT.glob("docs/*.md"))}


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page, blocks in PAGES.items() if blocks])
def test_the_examples_in_the_docs_run_and_print_what_is_shown(page, tmp_path, monkeypatch, capsys):
    code, names = "\n".join(example for example, _ in PAGES[page]), {}
    for host in re.findall(
        r"^(?:import|from) (lancedb|lance|xgboost|sklearn|optuna)", code, re.MULTILINE
    ):
        pytest.importorskip(host)
    monkeypatch.chdir(tmp_path)
    for example, shown in PAGES[page]:
        exec(compile(example, page, "exec"), names)
        assert words_of(capsys.readouterr().out) == words_of(shown)


def words_of(output):
    """Figures are left out, since times and recalls differ among machines."""
    return re.sub(r"-?\d[\d,.%-]*", " 0 ", output).split()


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
    shared = aliquot._columns, aliquot._indexes, aliquot._routing, aliquot._trees
    exported = [f"{module.__name__}.{name}" for module in shared for name in module.__all__]
    assert not [name for name in names if "._" in name and name not in exported]


def test_no_module_imports_itself_in_a_circle_even_for_types():
    packages = "aliquot", "aliquot_lance", "aliquot_xgboost"
    graph = pytest.importorskip("grimp").build_graph(*packages, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert "aliquot.hookspecs" in TopologicalSorter(imports).static_order()
