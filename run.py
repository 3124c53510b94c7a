"""Run tox, first installing it into `.tox/`. Needs nothing but Python 3.11 or newer.

python3 run.py                             the tests, ruff, mypy, import-linter and the manual
python3 run.py -e example                  photo patches, indexed and classified
python3 run.py -e example -- word_vectors  word vectors from a sampled softmax, indexed
python3 run.py -e bench                    the benchmarks
python3 run.py -e frameworks               candidates against TensorFlow, PyTorch and JAX
python3 run.py -e cuda13                   on a GPU, the core's tests and benchmark; or cuda12
"""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

root = Path(__file__).resolve().parent
home = root / ".tox" / "runner"
scripts = home / ("Scripts" if os.name == "nt" else "bin")
if not any(scripts.glob("tox*")):
    venv.create(home, with_pip=True, symlinks=os.name != "nt")
    subprocess.run([scripts / "python", "-m", "pip", "install", "-q", "tox", "tox-uv"], check=True)
for folder in home.parent.glob("py3*"):
    if not (folder / "pyvenv.cfg").exists():  # a skipped Python leaves one that tox then refuses
        shutil.rmtree(folder)
arguments = sys.argv[1:] or ["run-parallel", "--parallel=2", "--parallel-no-spinner"]
sys.exit(subprocess.run([scripts / "python", "-m", "tox", *arguments], cwd=root).returncode)
