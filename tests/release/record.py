"""Record what a release promises: `python tests/release/record.py CHECKOUT NAME`.

Run it where that release is installed, beside the oldest XGBoost that aliquot allows. The tests
then need neither the release nor the git history.
"""

import json
import pickle
import re
import sys
from pathlib import Path

import aliquot_lance
import aliquot_xgboost
import promises


def record_programs(checkout, folder):
    """Write each page's examples as one program, and the manual's command lines as a list."""
    (folder / "examples").mkdir(parents=True)
    commands = []
    for page in [checkout / "README.md", *sorted(checkout.glob("docs/**/*.md"))]:
        text = page.read_text()
        blocks = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
        if blocks and page.name != "README.md":
            (folder / "examples" / f"{page.stem}.py").write_text("\n".join(blocks))
        for block in re.findall(r"```sh\n(.*?)```", text, re.DOTALL):
            commands += re.findall(r"^aliquot [^#\n]*[^#\s]", block, re.MULTILINE)
    (folder / "commands.sh").write_text("\n".join(dict.fromkeys(commands)) + "\n")


def record_objects(folder):
    estimators = promises.estimators(aliquot_xgboost)
    samplers = promises.ROW_SAMPLERS | promises.candidate_samplers()
    pickled = {
        "aliquot": samplers | {"sketch": promises.sketch()},
        "aliquot_lance": {"sampler": aliquot_lance.Sampler(40, "uniform", seed=5)},
        "aliquot_xgboost": {"callback": aliquot_xgboost.Subsample("mvs", 0.3, seed=5)},
        "estimators": estimators,
    }
    for name, objects in pickled.items():
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(objects))
    facts = {
        "draws": promises.draws(),
        "predictions": {name: promises.predictions(each) for name, each in estimators.items()},
    }
    (folder / "facts.json").write_text(json.dumps(facts, indent=1) + "\n")


if __name__ == "__main__":
    folder = Path(__file__).with_name(sys.argv[2])
    record_programs(Path(sys.argv[1]), folder)
    record_objects(folder)
