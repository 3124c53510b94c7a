"""Text and dictionary columns as categories.

A column's categories are its distinct values, sorted, and a value's code is its position among
them. New data is matched by value, whatever codes its own dictionary has.
"""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

import aliquot
from aliquot._columns import holds_text, is_blank
from aliquot_xgboost._data.collective import Collective
from aliquot_xgboost._lazy import pa, pc

_MAX_CATEGORIES = 2**24  # XGBoost holds a code in a float32
# A column looks like an id if its categories outnumber both this count and this part of its rows.
_MIN_IDS = 1000
_MIN_ID_FRACTION = 0.9

_TRUE_WORDS = "true", "yes", "t", "y"
_FALSE_WORDS = "false", "no", "f", "n"  # each is the opposite of the true word in the same place


def is_categorical(kind: pa.DataType) -> bool:
    return bool(pa.types.is_dictionary(kind) or holds_text(kind))


def without_views(column: pa.Array) -> pa.Array:
    """Return a column that pyarrow can take rows from, which it cannot from string views."""
    if pa.types.is_string_view(column.type):
        return column.cast(pa.large_string())
    if pa.types.is_string_view(_value_type(column)):
        return column.cast(pa.dictionary(column.type.index_type, pa.large_string()))
    return column


def _comparable(values: pa.Array, name: str) -> pa.Array:
    """Return integers as they are, and other values as text, so that batches can be compared."""
    try:
        return values if pa.types.is_integer(values.type) else values.cast(pa.string())
    except pa.ArrowException as error:
        message = f"the categories of {name!r} are {values.type}; make them text or integers"
        raise aliquot.InvalidTypeError(message) from error


def find_categories(
    source: aliquot.sources.Source, known: Mapping[str, pa.Array], memory_limit: int
) -> dict[str, pa.Array]:
    """Return the categories of each categorical column. Those not `known` take one pass."""
    names = [field.name for field in source.schema or () if is_categorical(field.type)]
    categories = dict(known)
    unknown = [name for name in names if name not in known]
    if unknown:
        collectors, n_rows = _collect_values(source, unknown, memory_limit)
        for collector in collectors:
            categories[collector.name] = collector.categories()
        for name in unknown:
            _warn_if_like_id(name, len(categories[name]), n_rows)
    return {name: categories[name] for name in names}


def _collect_values(
    source: aliquot.sources.Source, names: list[str], memory_limit: int
) -> tuple[list[_ValueCollector], int]:
    """Return the values of each of these columns, and the number of rows, over all the workers."""
    collectors = [_ValueCollector(name) for name in names]
    n_rows = 0
    for batch in source.narrow(names).read(memory_limit):
        n_rows += batch.shape[0]
        for collector, column in zip(collectors, batch.columns, strict=True):
            collector.add(column)
    workers = Collective.current()
    _, n_all_rows = workers.offset(n_rows)
    parts_by_worker = workers.allgather([collector.parts for collector in collectors])
    for column, collector in enumerate(collectors):
        collector.parts = [part for parts in parts_by_worker for part in parts[column]]
    return collectors, n_all_rows


def _warn_if_like_id(name: str, n_categories: int, n_rows: int) -> None:
    if n_categories > max(_MIN_ID_FRACTION * n_rows, _MIN_IDS):
        message = (
            f"column {name!r} has {n_categories:,} distinct values in {n_rows:,} rows, and "
            "looks like an id, from which a model learns nothing; leave it out with columns="
        )
        warnings.warn(message, aliquot.AliquotWarning, stacklevel=5)


class _ValueCollector:
    """Collects the distinct values of one column, batch by batch."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.parts: list[pa.Array] = []
        """Each part is free of repeats, but a value may be in several parts."""

    def add(self, column: pa.Array) -> None:
        # A dictionary counts whole, even its unused values. Otherwise XGBoost would refuse to
        # predict from the same frame, for declaring a category that the model lacks.
        values = column.dictionary if pa.types.is_dictionary(column.type) else column
        distinct = _comparable(values, self.name).unique().drop_null()
        if len(distinct):
            self.parts.append(distinct)
        # Merging only when the later parts outgrow the first keeps the total work linear.
        if self.parts and sum(map(len, self.parts[1:])) > len(self.parts[0]):
            self.parts = [self._merged()]

    def categories(self) -> pa.Array:
        """Return the values, sorted, so that the order of the rows leaves no trace."""
        if not self.parts:  # the column has only missing values
            return pa.array(["(none)"])
        return self._merged().sort()

    def _merged(self) -> pa.Array:
        values = self.parts[0] if len(self.parts) == 1 else self._union()
        if len(values) > _MAX_CATEGORIES:
            message = f"column {self.name!r} has over {_MAX_CATEGORIES:,} categories"
            raise aliquot.InvalidValueError(message)
        return values

    def _union(self) -> pa.Array:
        try:  # as tables, integers of different widths can be joined
            tables = [pa.table({"values": part}) for part in self.parts]
            return pa.concat_tables(tables, promote_options="permissive")["values"].unique()
        except pa.ArrowException as error:
            message = f"column {self.name!r} has categories of different types: {error}"
            raise aliquot.InvalidTypeError(message) from error


def codes_of(column: pa.Array, categories: pa.Array, name: str) -> NDArray[Any]:
    """Return each value's code as float32, or NaN if it is null or not among `categories`."""
    has_dictionary = pa.types.is_dictionary(column.type)
    values = column.dictionary if has_dictionary else column
    try:
        values = _comparable(values, name).cast(categories.type)
    except pa.ArrowException as error:
        message = f"column {name!r} does not hold categories of the type {categories.type}: {error}"
        raise aliquot.InvalidTypeError(message) from error
    codes = pc.index_in(values, categories).to_numpy(zero_copy_only=False).astype(np.float32)
    if not has_dictionary:
        return np.asarray(codes)
    # The codes are those of the dictionary's entries. Null rows look up one more entry, a NaN.
    indices = column.indices
    if indices.null_count:
        indices = indices.cast(pa.int32()).fill_null(len(codes))
    lookup = np.append(codes, np.float32(np.nan))
    return np.asarray(lookup.take(indices.to_numpy(), mode="clip"))


def codes_in_any_spelling(column: pa.Array, categories: pa.Array, name: str) -> NDArray[Any]:
    """Return the codes of `codes_of`, and also match a value that is spelt differently.

    Such a value gets a category's code only if no other category could be meant.
    """
    if not pa.types.is_string(categories.type):
        if holds_text(column.type):
            column = pc.utf8_trim_whitespace(without_views(column).cast(pa.string()))
        return codes_of(column, categories, name)
    if not holds_text(column.type) and not is_blank(column):
        _check_could_be_text(column, categories, name)
    codes = codes_of(column, categories, name)
    unmatched = np.flatnonzero(np.isnan(codes))
    if len(unmatched) > column.null_count:
        texts = without_views(column).take(unmatched).cast(pa.string())
        matches = _match_spellings(texts, categories)
        codes[unmatched] = matches.to_numpy(zero_copy_only=False)
        unseen = texts.filter(matches.is_null()).drop_null().unique()
        _refuse_mangled_codes(unseen, categories, name, is_all_unseen=bool(np.isnan(codes).all()))
    return codes


def _refuse_mangled_codes(
    unseen: pa.Array, categories: pa.Array, name: str, *, is_all_unseen: bool
) -> None:
    """Refuse unseen text that is more likely a known category which was turned into a number.

    A spreadsheet saves `00501` as `501`, and an export may write codes in place of their names.
    """
    texts = _written_as_numbers(unseen)
    if not len(texts):
        return
    known = _written_as_numbers(categories)
    positions = pc.index_in(_shortest_form(texts), _shortest_form(known))
    if positions.null_count < len(texts):
        first = pc.index(positions.is_valid(), True).as_py()
        raise aliquot.InvalidValueError(
            f"column {name!r} has {texts[first].as_py()!r} where training had "
            f"{known[positions[first].as_py()].as_py()!r}; write it as in training"
        )
    if is_all_unseen and len(texts) == len(unseen) and not len(known):
        raise aliquot.InvalidTypeError(
            f"column {name!r} holds numbers, and held text such as {categories[0].as_py()!r} in "
            "training; write it as in training"
        )


def _written_as_numbers(texts: pa.Array) -> pa.Array:
    return texts.filter(pc.match_substring_regex(texts, r"^[-+]?(\d+\.?\d*|\.\d+)$"))


def _shortest_form(numbers: pa.Array) -> pa.Array:
    """Return numbers that are written as text, without any zero or point that adds nothing."""
    numbers = pc.replace_substring_regex(numbers, r"(\.\d*[1-9])0+$|\.0*$", r"\1")
    return pc.replace_substring_regex(numbers, r"^\+?(-?)0*", r"\1")


def _value_type(column: pa.Array) -> pa.DataType:
    """Return the type of a column's values, whether or not they are in a dictionary."""
    return getattr(column.type, "value_type", column.type)


def _match_spellings(texts: pa.Array, categories: pa.Array) -> pa.Array:
    """Return the code of the one category that each text could mean, or else null."""
    texts = _normalized(texts)
    categories = _normalized(categories)
    codes = _unique_match(texts, categories)
    if _are_truth_values(categories):
        by_truth = _unique_match(_as_true_or_false(texts), _as_true_or_false(categories))
        codes = pc.coalesce(codes, by_truth)
    return codes


def _unique_match(texts: pa.Array, names: pa.Array) -> pa.Array:
    """Return each text's position among `names`, or null unless it is there exactly once."""
    counts = names.value_counts()
    repeated = counts.field("values").filter(pc.greater(counts.field("counts"), 1))
    unambiguous = pc.if_else(pc.is_in(names, repeated), None, names)
    return pc.index_in(texts, unambiguous, skip_nulls=True)


def _normalized(names: pa.Array) -> pa.Array:
    """Return names in lower case and in one Unicode form, without spaces around them."""
    return pc.utf8_lower(pc.utf8_trim_whitespace(pc.utf8_normalize(names, "NFC")))


def _are_truth_values(normalized: pa.Array) -> bool:
    """Return whether words such as "no" and "f" mean true or false among these categories.

    They do beside their opposite, beside "true" or "false", or if there are no other categories.
    Otherwise "f" is more likely a sex or a grade, and "no" a country.
    """
    is_truth_word = pc.is_in(normalized, pa.array(_TRUE_WORDS + _FALSE_WORDS))
    words = set(normalized.filter(is_truth_word).to_pylist())
    pairs = zip(_TRUE_WORDS, _FALSE_WORDS, strict=True)
    has_opposites = any(words.issuperset(pair) for pair in pairs)
    return has_opposites or "true" in words or "false" in words or not is_truth_word.false_count


def _as_true_or_false(normalized: pa.Array) -> pa.Array:
    """Return names with every word for true as "true", and every word for false as "false"."""
    names = pc.if_else(pc.is_in(normalized, pa.array(_TRUE_WORDS)), "true", normalized)
    return pc.if_else(pc.is_in(names, pa.array(_FALSE_WORDS)), "false", names)


def _check_could_be_text(column: pa.Array, categories: pa.Array, name: str) -> None:
    """Refuse values that are not text, unless the categories look like such values written out."""
    kind = _value_type(column)
    if pa.types.is_boolean(kind):
        could_match = _are_truth_values(_normalized(categories))
    elif pa.types.is_temporal(kind):
        could_match = pc.is_in(column.cast(pa.string()), categories).true_count > 0
    else:
        # The number 7 cannot be matched if training had a category such as "007" or "7.0".
        numeric = _written_as_numbers(categories)
        is_shortest_form = pc.match_substring_regex(numeric, r"^-?(0|[1-9]\d*)(\.\d*[1-9])?$")
        could_match = len(numeric) > 0 and not is_shortest_form.false_count
    if not could_match:
        raise aliquot.InvalidTypeError(
            f"column {name!r} holds {kind}, and held text such as {categories[0].as_py()!r} in "
            "training; read it as text"
        )
