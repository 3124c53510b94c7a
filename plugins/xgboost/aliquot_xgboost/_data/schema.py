"""What a model must remember of its data, beyond the names and categories that XGBoost keeps."""

from dataclasses import dataclass
from typing import Any

import xgboost as xgb

from aliquot_xgboost._data.attributes import dumped, loaded
from aliquot_xgboost._data.classes import Classes

_KEY, _VERSION = "aliquot_schema", 1


@dataclass(frozen=True)
class Schema:
    missing: float | None = None
    classes: Classes | None = None
    positions: tuple[int, ...] | None = None
    """Of the features, if they were chosen among the columns of an array."""
    width: int | None = None
    """Of that array."""
    missing_code: bool | None = None
    """Whether the category whose code equals `missing` was missing too, as XGBoost has it."""

    @classmethod
    def of(cls, booster: xgb.Booster | None) -> "Schema":
        found = None if booster is None else loaded(booster, _KEY, _VERSION, cls._parse)
        return found or cls()

    @classmethod
    def _parse(cls, stored: dict[str, Any]) -> "Schema":
        kinds = {"missing": float, "classes": tuple, "positions": tuple, "width": int}
        given = {n: kind(stored[n]) for n, kind in kinds.items() if stored[n] is not None}
        return cls(**given, missing_code=stored.get("missing_code"))

    def save(self, booster: xgb.Booster) -> None:
        """A model that has nothing to remember is left as XGBoost made it."""
        missing = None if self.missing is None else repr(self.missing)  # JSON has no infinity
        text = dumped(_VERSION, **vars(self) | {"missing": missing})
        booster.set_attr(**{_KEY: None if self == Schema() else text})


class SaveSchema(xgb.callback.TrainingCallback):
    """Saves it before the first round, so that checkpoints have it too."""

    def __init__(self, schema: Schema) -> None:
        super().__init__()
        self._schema = schema

    def before_training(self, model: xgb.Booster) -> xgb.Booster:
        self._schema.save(model)
        return model
