import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = {
    page.name: re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
    for page in sorted(ROOT.glob("docs/*.md"))
}


@pytest.mark.parametrize("page", [page for page, blocks in PAGES.items() if blocks])
def test_the_examples_in_the_docs_run(page, tmp_path, monkeypatch):
    code = "\n".join(PAGES[page])
    for host in re.findall(r"^import (lance|xgboost)", code, re.MULTILINE):
        pytest.importorskip(host)
    monkeypatch.chdir(tmp_path)
    exec(compile(code, page, "exec"), {})


def test_plugins_use_only_public_names_of_the_core():
    used = set()
    for file in ROOT.glob("plugins/**/*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom):
                used |= {f"{node.module}.{alias.name}" for alias in node.names}
            elif isinstance(node, ast.Attribute):
                used.add(ast.unparse(node))
    names = [name for name in used if re.fullmatch(r"aliquot\.[\w.]+", name)]
    assert "aliquot.hookimpl" in names
    assert not [name for name in names if "._" in name]
