"""Segments that are written and not yet committed. If the commit never comes, they are deleted.

A note in the temporary directory lists them, so that if the build is killed, a later build can
delete them.
"""

import json
import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import lance

import aliquot
from aliquot._indexes import abandoned_folders, owned_folder
from aliquot.hosts import atomic_write
from aliquot_lance import _host
from aliquot_lance._segments.store import committed_segments, delete_segment, segment_path

_PREFIX = "aliquot_lance-"
_NOTE = "segments.json"


class CommitConflictError(aliquot.AliquotError, _host.CommitConflictError, RuntimeError):  # type: ignore[misc]
    """Another writer's commit came first, and conflicts with this one.

    It is also of the types that Lance and LanceDB raise for a conflict, so their handlers catch it.
    """


@dataclass(frozen=True)
class Drafts:
    """The uncommitted segments of one build."""

    dataset: lance.LanceDataset
    note: Path
    """The file that tells a later build which segments to delete."""

    def commit(self, name: str, column: str, segments: list[lance.Index]) -> None:
        """Add the segments to the index called `name`, and move the dataset to the new version."""
        self.note.unlink(missing_ok=True)  # From here on, a version may depend on the files.
        try:
            self.dataset.commit_existing_index_segments(name, column, [*segments])
        except Exception as error:
            if not _host.is_conflict(error):
                raise
            conflict = CommitConflictError(
                f"the index was built on version {self.dataset.version}, and a later write "
                "conflicts with it (a compaction, an overwrite or another index); call "
                f"checkout_latest(), and retry. {error}"
            )
            conflict.retryable = getattr(error, "retryable", True)
            raise conflict from error


@contextmanager
def drafting(dataset: lance.LanceDataset, segment_ids: Sequence[str]) -> Iterator[Drafts]:
    """On leaving the block, delete whichever of these segments were written and not committed.

    On entering it, delete what killed builds of this dataset have left.
    """
    place = _place_of(dataset)
    for abandoned in abandoned_folders(_PREFIX):
        _clear_away(abandoned, dataset, place)
    with owned_folder(_PREFIX) as folder:
        with atomic_write(folder / _NOTE) as note:
            note.write_text(json.dumps({"place": place, "ids": [*segment_ids]}))
        try:
            yield Drafts(dataset, folder / _NOTE)
        except BaseException:
            # An error can follow a good commit. If checking that fails, nothing is deleted.
            dataset.checkout_latest()
            _delete_uncommitted(dataset, segment_ids)
            raise
        _delete_uncommitted(dataset, segment_ids)


def _delete_uncommitted(dataset: lance.LanceDataset, segment_ids: Sequence[str]) -> None:
    for segment_id in set(segment_ids) - committed_segments(dataset):
        delete_segment(dataset, segment_id)


def _place_of(dataset: lance.LanceDataset) -> str:
    """Return a hash of the URI of a dataset's segments. The URI itself could hold a credential."""
    return uuid.uuid5(uuid.NAMESPACE_URL, f"{dataset.uri}/{segment_path(dataset, '')}").hex


def _clear_away(folder: Path, dataset: lance.LanceDataset, place: str) -> None:
    """Delete a killed build's segments and its `folder`, unless it built on another dataset."""
    with suppress(FileNotFoundError):
        note = json.loads((folder / _NOTE).read_text())
        if note["place"] != place:
            return
        # Each id names a folder to delete, so it is parsed to make sure that it is a UUID.
        segment_ids = [str(uuid.UUID(segment_id)) for segment_id in note["ids"]]
        _delete_uncommitted(dataset, segment_ids)
    shutil.rmtree(folder, ignore_errors=True)
