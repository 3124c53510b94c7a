"""What a model must remember of its data, beyond the names and categories that XGBoost keeps."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import xgboost as xgb

from aliquot._columns import Meaning
from aliquot_xgboost._data.attributes import dump_attribute, load_attribute
from aliquot_xgboost._data.classes import Classes

_KEY, _VERSION = "aliquot_schema", 2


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
    columns: Mapping[str, Meaning] | None = None
    """What each feature of a table was. Version 1 lacks this, and so holds new data to nothing."""

    @classmethod
    def of(cls, owner: xgb.Booster | xgb.DMatrix | None) -> "Schema":
        """Return the schema of a model, or of a matrix that `matrix` has built."""
        if isinstance(owner, xgb.Booster):
            return load_attribute(owner, _KEY, _VERSION, cls._parse) or cls()
        return getattr(owner, _KEY, cls())

    @property
    def essentials(self) -> "Schema":
        """This schema without how the values were spelt, which may differ between two files."""
        kinds = self.columns and {name: Meaning(each.kind) for name, each in self.columns.items()}
        return replace(self, columns=kinds)

    def attach(self, matrix: xgb.DMatrix) -> None:
        setattr(matrix, _KEY, self)

    @classmethod
    def _parse(cls, stored: dict[str, Any]) -> "Schema":
        kinds = {"missing": float, "classes": tuple, "positions": tuple, "width": int}
        given = {n: kind(stored[n]) for n, kind in kinds.items() if stored[n] is not None}
        if (columns := stored.get("columns")) is not None:
            given["columns"] = {name: Meaning(*fields) for name, fields in dict(columns).items()}
        return cls(**given, missing_code=stored.get("missing_code"))

    def save(self, booster: xgb.Booster) -> None:
        """A model that has nothing to remember is left as XGBoost made it."""
        missing = None if self.missing is None else repr(self.missing)  # JSON has no infinity
        fields = vars(self) | {"missing": missing}
        if self.columns is None:  # earlier releases can then read it too
            del fields["columns"]
        text = dump_attribute(1 if self.columns is None else _VERSION, **fields)
        booster.set_attr(**{_KEY: None if self == Schema() else text})


class SaveSchema(xgb.callback.TrainingCallback):
    """Saves it before the first round, so that checkpoints have it too."""

    def __init__(self, schema: Schema) -> None:
        super().__init__()
        self._schema = schema

    def before_training(self, model: xgb.Booster) -> xgb.Booster:
        self._schema.save(model)
        return model
