"""Making an index's segments visible, in one step."""

import lance

import aliquot
from aliquot_lance import _host
from aliquot_lance._tables.column import VectorColumn


def commit(column: VectorColumn, name: str, segments: list[lance.Index]) -> None:
    """Make the segments the index called `name`, and move the column to the new version."""
    try:
        column.dataset.commit_existing_index_segments(name, column.name, [*segments])
    except Exception as error:
        if not _host.is_conflict(error):
            raise
        raise aliquot.AliquotError(
            f"the index was built on version {column.dataset.version}, and a later write conflicts "
            "with it (a compaction, an overwrite or another index); call checkout_latest(), and "
            "retry"
        ) from error
