import importlib.util
import tempfile

import pytest

collect_ignore_glob = [] if importlib.util.find_spec("lance") else ["*"]


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """The folder that temporary files go to."""
    folder = tmp_path / "scratch"
    folder.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


@pytest.fixture
def write(tmp_path):
    """Write vectors as the column `v`, beside their numbers as `id`."""
    import lance

    from vector_data import table_of

    def write(vectors, null=None, name="data", **options):
        return lance.write_dataset(table_of(vectors, null), tmp_path / name, **options)

    return write
