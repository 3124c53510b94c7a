import importlib.util

import pytest

collect_ignore_glob = [] if importlib.util.find_spec("xgboost") else ["*"]


@pytest.fixture(scope="module")
def small_tables_too():
    """Have aliquot grow the trees of tables that it would leave to XGBoost."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("aliquot_xgboost._boosting.fallback._FEWEST_CELLS", 0)
        patch.setattr("aliquot_xgboost._boosting.fallback._FEWEST_ROWS", 0)
        patch.setattr("aliquot_xgboost._routing.takeover._LEAST_WORK", 0)
        yield
