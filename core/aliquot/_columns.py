"""What the XGBoost plugin needs of sources beyond their public names."""

from aliquot.sources._meanings import (
    CATEGORIES,
    NUMBERS,
    Meaning,
    check_kind,
    held_to,
    is_blank,
    meanings_of,
)
from aliquot.sources._order import in_known_order

__all__ = [
    "CATEGORIES",
    "NUMBERS",
    "Meaning",
    "check_kind",
    "held_to",
    "in_known_order",
    "is_blank",
    "meanings_of",
]
