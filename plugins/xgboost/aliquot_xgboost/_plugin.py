"""The plugin's hooks, which aliquot loads at start-up. This module does not import XGBoost."""

from types import ModuleType

import aliquot
from aliquot_xgboost import _INSTALL


@aliquot.hookimpl
def aliquot_requires() -> dict[str, str]:
    return {"xgboost": _INSTALL}


@aliquot.hookimpl
def aliquot_enable(host: ModuleType, patches: aliquot.hosts.Patches) -> None:
    from aliquot_xgboost._routing.enable import patch

    patch(host, patches)
