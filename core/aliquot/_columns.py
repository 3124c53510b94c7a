"""What the XGBoost plugin needs of sources beyond their public names."""

from aliquot.sources._meanings import (
    CATEGORIES,
    NUMBERS,
    Meaning,
    as_in_training,
    check_kind,
    holds_text,
    is_blank,
    meanings_of,
    read_as_trained,
)
from aliquot.sources._numbers import as_ids, as_numbers, holds_numbers
from aliquot.sources._order import in_known_order

__all__ = [
    "CATEGORIES",
    "NUMBERS",
    "Meaning",
    "as_ids",
    "as_in_training",
    "as_numbers",
    "check_kind",
    "holds_numbers",
    "holds_text",
    "in_known_order",
    "is_blank",
    "meanings_of",
    "read_as_trained",
]
