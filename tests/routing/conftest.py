import os
import subprocess
import sys
import textwrap

import pytest


@pytest.fixture
def python(tmp_path):
    """Run Python in a folder that has `program` as `job.py`, and an empty temporary folder."""
    (tmp_path / "tmp").mkdir()

    def python(*arguments, program="", stdin="", **variables):
        (tmp_path / "job.py").write_text(textwrap.dedent(program))
        return subprocess.run(
            [sys.executable, *arguments],
            cwd=tmp_path,
            env=os.environ | {"TMPDIR": str(tmp_path / "tmp")} | variables,
            input=stdin,
            capture_output=True,
            text=True,
            timeout=300,
        )

    return python
