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
    """Return the id of the segment to write: the user's `index_uuid`, or else a random one.

    The id names a folder that a failed build deletes, so no files may exist under it yet.
    """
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
    """Return a segment's folder, relative to the handle's URI.

    The URI of a handle on a branch may be the branch's own folder, or the dataset's root.
    """
    branch = Manifest.FromString(_host.manifest_of(dataset)).branch
    if branch and not dataset.uri.rstrip("/").endswith(f"/tree/{branch}"):
        return f"tree/{branch}/_indices/{segment_id}"
    return f"_indices/{segment_id}"


def segment_files(dataset: lance.LanceDataset, segment_id: str) -> list[str]:
    """Return the files that are stored under a segment's id, whether committed or not."""
    return file_session(dataset).list(segment_path(dataset, segment_id))


def delete_segment(dataset: lance.LanceDataset, segment_id: str) -> None:
    """Delete an index segment that was never committed."""
    for file in segment_files(dataset, segment_id):
        file_session(dataset).delete_file(file)
    folder = Path(dataset.uri.removeprefix("file://"), segment_path(dataset, segment_id))
    # Unlike an object store, a local disk keeps the folders. Only empty ones are removed.
    for empty in (folder, folder.parent):
        with suppress(OSError):
            empty.rmdir()


def file_session(dataset: lance.LanceDataset) -> LanceFileSession:
    """Return access to the files under the dataset's URI, with the dataset's credentials."""
    return LanceFileSession(dataset.uri, dataset.latest_storage_options())
