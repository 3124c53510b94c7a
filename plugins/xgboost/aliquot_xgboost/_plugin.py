"""The entry point. It imports no host."""

import aliquot
from aliquot_xgboost import _INSTALL


@aliquot.hookimpl
def aliquot_requires() -> dict[str, str]:
    return {"xgboost": _INSTALL}
