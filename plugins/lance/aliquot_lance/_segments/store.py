"""The folders of index segments, in the dataset's own store."""

import uuid
from contextlib import suppress
from pathlib import Path

import lance
from lance.file import LanceFileSession

import aliquot
from aliquot_lance import _host
from aliquot_lance._segments.messages import Manifest


def check_segment_id(dataset: lance.LanceDataset, index_uuid: object) -> str:
    """Return the id to write under. It names a folder that a failure deletes, so it must be new."""
    if index_uuid is None:
        return str(uuid.uuid4())
    try:
        segment_id = str(uuid.UUID(str(index_uuid)))
    except ValueError as error:
        raise aliquot.InvalidValueError(f"index_uuid must be a UUID, not {index_uuid!r}") from error
    if segment_files(dataset, segment_id):
        raise aliquot.InvalidValueError(f"index_uuid {segment_id} is in use")
    return segment_id


def committed_segments(dataset: lance.LanceDataset) -> set[str]:
    """Return the ids of the index segments that this version of the dataset uses."""
    return {segment.uuid for index in dataset.describe_indices() for segment in index.segments}


def segment_path(dataset: lance.LanceDataset, segment_id: str) -> str:
    """Return a segment's folder, from the handle's URI, which may or may not be its branch's."""
    branch = Manifest.FromString(_host.manifest_of(dataset)).branch
    is_above = branch and not dataset.uri.rstrip("/").endswith(f"/tree/{branch}")
    return (f"tree/{branch}/" if is_above else "") + f"_indices/{segment_id}"


def segment_files(dataset: lance.LanceDataset, segment_id: str) -> list[str]:
    """Return the files that are stored under a segment's id, in any version or none."""
    return file_session(dataset).list(segment_path(dataset, segment_id))


def delete_segment(dataset: lance.LanceDataset, segment_id: str) -> None:
    """Delete an index segment that was never committed."""
    for file in segment_files(dataset, segment_id):
        file_session(dataset).delete_file(file)
    folder = Path(dataset.uri.removeprefix("file://"), segment_path(dataset, segment_id))
    for empty in (folder, folder.parent):  # a local disk has folders too
        with suppress(OSError):
            empty.rmdir()


def file_session(dataset: lance.LanceDataset) -> LanceFileSession:
    return LanceFileSession(dataset.uri, dataset.latest_storage_options())
