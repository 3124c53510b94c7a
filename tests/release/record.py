"""Record what a release promises: `python tests/release/record.py CHECKOUT NAME`.

Run it where that release is installed. The tests then need neither it nor the git history.
"""

import json
import pickle
import re
import sys
from pathlib import Path

import griffe

import aliquot
import aliquot_lance
import aliquot_xgboost
import promises


def stub(member, indent=""):
    """Yield the lines that declare a function, a class or an attribute."""
    if member.is_function:
        kinds, parts = griffe.ParameterKind, []
        for before, each in zip([None, *member.parameters], member.parameters, strict=False):
            last = before and before.kind
            parts += ["/"] * (last == kinds.positional_only != each.kind)
            parts += ["*"] * (each.kind == kinds.keyword_only != last != kinds.var_positional)
            stars = {kinds.var_positional: "*", kinds.var_keyword: "**"}.get(each.kind, "")
            parts.append(stars + each.name + f"={each.default}" * (not stars and not each.required))
        yield f"{indent}def {member.name}({', '.join(parts)}): ..."
    elif member.is_class:
        yield f"{indent}class {member.name}:\n{indent}    ..."
        for name, inner in member.all_members.items():
            if not name.startswith("_") or name in ("__init__", "__call__", "__len__"):
                yield from stub(inner, indent + "    ")
    elif member.is_attribute:
        yield f"{indent}{member.name}: object"


def record_api(module, folder):
    names = module.exports or [name for name in module.members if name.startswith("aliquot_")]
    lines = [line for name in names for line in stub(module[name])]
    (folder := folder / module.name).mkdir(parents=True)
    (folder / "__init__.pyi").write_text("\n".join(lines) + "\n")
    for name, inner in module.modules.items():
        if not name.startswith("_") and not inner.is_alias:
            record_api(inner, folder)


if __name__ == "__main__":
    checkout, out = Path(sys.argv[1]), Path(__file__).with_name(sys.argv[2])
    for package in promises.load_api(checkout / "core", *checkout.glob("plugins/*")):
        record_api(package, out / "api")
    examples = {
        page.stem: "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
        for page in checkout.glob("docs/*.md")
    }
    (out / "examples").mkdir()
    for name, code in examples.items():
        if code:
            (out / "examples" / f"{name}.py").write_text(code)
    facts = {"options": promises.command_options(), "draws": promises.draws()}
    (out / "facts.json").write_text(json.dumps(facts, indent=1) + "\n")
    for package in aliquot, aliquot_lance, aliquot_xgboost:
        objects = promises.PICKLED[package.__name__](package)
        (out / f"{package.__name__}.pickle").write_bytes(pickle.dumps(objects))
