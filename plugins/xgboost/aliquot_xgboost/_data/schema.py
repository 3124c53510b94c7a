"""What a model must remember of its data, beyond the names and categories that XGBoost keeps."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import xgboost as xgb

from aliquot._columns import Meaning, check_kind
from aliquot_xgboost._data.attributes import dump_attribute, load_attribute
from aliquot_xgboost._data.classes import Classes

_KEY = "aliquot_schema"  # the attribute of a booster or a matrix that holds the schema
_VERSION = 2


@dataclass(frozen=True)
class Schema:
    """How training read its data, so that `predict` and later training read new data alike.

    The names of the fields are stored in models.
    """

    missing: float | None = None
    """The number that stood for a missing value, or `None` if only NaN and null did."""
    classes: Classes | None = None
    """What the labels stand for, if they had to be numbered."""
    positions: tuple[int, ...] | None = None
    """The positions of the features, if they were chosen among the columns of an array."""
    width: int | None = None
    """The number of columns in the array that `positions` refers to."""
    missing_code: bool | None = None
    """Whether the category whose code equals `missing` was missing too, as XGBoost has it."""
    columns: Mapping[str, Meaning] | None = None
    """What each feature of a table held. Without this, as in version 1, new data is not checked."""

    @classmethod
    def of(cls, owner: xgb.Booster | xgb.DMatrix | None) -> "Schema":
        """Return the schema of a model or of a matrix, which is empty if aliquot gave it none."""
        if isinstance(owner, xgb.Booster):
            return load_attribute(owner, _KEY, _VERSION, cls._parse) or cls()
        return getattr(owner, _KEY, cls())

    def with_kinds_only(self) -> "Schema":
        """Return this schema without the columns' zones and spellings, which differ among files."""
        if not self.columns:
            return self
        kinds = {name: Meaning(meaning.kind) for name, meaning in self.columns.items()}
        return replace(self, columns=kinds)

    def check_kinds(self, trained: "Schema") -> None:
        """Refuse a column that holds another kind of value than it does in a model's schema."""
        trained_columns = trained.columns or {}
        for name, meaning in (self.columns or {}).items():
            check_kind(name, meaning.kind, trained_columns.get(name, meaning).kind)

    def attach(self, matrix: xgb.DMatrix) -> None:
        """Leave the schema on a matrix, for the models and matrices that are made from it."""
        setattr(matrix, _KEY, self)

    def save(self, booster: xgb.Booster) -> None:
        """Store the schema in a model. An empty one leaves the model as XGBoost made it."""
        text = None if self == Schema() else self._dump()
        booster.set_attr(**{_KEY: text})

    def _dump(self) -> str:
        fields = dict(vars(self))
        if self.missing is not None:
            fields["missing"] = repr(self.missing)  # JSON has no infinity
        if self.columns is not None:
            return dump_attribute(_VERSION, **fields)
        del fields["columns"]  # the rest is version 1, which earlier releases can read too
        return dump_attribute(1, **fields)

    @classmethod
    def _parse(cls, stored: dict[str, Any]) -> "Schema":
        def optional(name: str, convert: Callable[[Any], Any]) -> Any:
            return None if stored[name] is None else convert(stored[name])

        columns = stored.get("columns")
        if columns is not None:
            columns = {name: Meaning(*fields) for name, fields in dict(columns).items()}
        return cls(
            missing=optional("missing", float),
            classes=optional("classes", tuple),
            positions=optional("positions", tuple),
            width=optional("width", int),
            missing_code=stored.get("missing_code"),
            columns=columns,
        )


class SaveSchema(xgb.callback.TrainingCallback):
    """Stores a schema in the model before the first round, so that checkpoints have it too."""

    def __init__(self, schema: Schema) -> None:
        super().__init__()
        self._schema = schema

    def before_training(self, model: xgb.Booster) -> xgb.Booster:
        self._schema.save(model)
        return model
