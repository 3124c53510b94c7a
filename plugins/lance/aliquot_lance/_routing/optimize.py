"""What aliquot does when a host is asked to add a table's new rows to its indexes."""

import warnings
from collections.abc import Collection
from dataclasses import dataclass, field
from threading import Event
from typing import Any

import lance

import aliquot
from aliquot.hosts import Call
from aliquot_lance import _host
from aliquot_lance._build.create_index import ThisMachine, build
from aliquot_lance._build.report import BuildLog
from aliquot_lance._build.support import why_lance_adds
from aliquot_lance._quality.verdict import RESIZED, partition_counts
from aliquot_lance._routing.defaults import defaults_for
from aliquot_lance._tables.column import VectorColumn, open_dataset
from aliquot_lance._tables.index import coverage, is_exposed, is_trained, vector_indexes
from aliquot_lance._tables.reader import VectorReader
from aliquot_lance._upkeep.retrain import request_to_retrain
from aliquot_lance._upkeep.segments import Addition, plan_addition, write_addition
from aliquot_lance._upkeep.update import reader_for

_STACKLEVEL = 7  # at which a warning points to the user's line


@dataclass(frozen=True)
class Optimization:
    """One call of `optimize_indices` or `optimize`."""

    call: Call
    names: Collection[str] | None = None
    """The indexes that it is for, if not all."""
    n_merged: int | None = None
    retrains: bool = False
    cancelled: Event = field(default_factory=Event)

    def run(self, dataset: lance.LanceDataset) -> set[str]:
        """Optimize the vector indexes that aliquot can, and return their names."""
        indexes = [
            (column, index)
            for column, index in vector_indexes(open_dataset(dataset, None))
            if self.names is None or index.name in self.names
        ]
        if not indexes:
            self.call.leave_without_error("there is no vector index")
        done = set()
        for column, index in indexes:
            with _host.lances_threads():
                reason = self._optimize(_anew(column), index)
            if reason:
                self.call.leave(reason)
            else:
                self.call.take(f"updates the {index.index_type} indexes")
                done.add(index.name)
        return done

    def _optimize(self, column: VectorColumn, index: Any) -> str | None:
        """Bring the index up to date and return `None`, or return why the host must do that."""
        if self.retrains or not is_trained(index):
            return self._retrain(column, index)
        reader = self._reader(column, index)
        with reader.backend.active():
            reason = why_lance_adds(reader, index)
        if reason and not is_exposed(index):
            return reason
        if reason:
            self._keep_from_lance(column, index)
            return None
        is_due = self.n_merged is None and _has_changed_size(column, index)
        if is_due and self._retrain(column, index) is None:
            return None
        addition = plan_addition(column, index, self.n_merged)
        if addition.rows.fragment_ids:
            self._write(addition, reader)
        return None

    def _keep_from_lance(self, column: VectorColumn, index: Any) -> None:
        """Build the index anew if there are rows to add. Only then does Lance encode them right.

        If that is refused too, the rows stay out of the index, where a search scans them.
        """
        if coverage(column, index)[1].n_rows and (reason := self._retrain(column, index)):
            message = (
                f"new rows stay out of {index.name!r}, which slows its searches, since Lance would "
                f"give them wrong codes. aliquot cannot add them, and {reason}"
            )
            warnings.warn(message, aliquot.AliquotWarning, stacklevel=_STACKLEVEL)

    def _retrain(self, column: VectorColumn, index: Any) -> str | None:
        """Build the index anew and return `None`, or return why aliquot refuses to."""
        options = defaults_for(self.call, column)
        try:
            request = request_to_retrain(
                column.dataset, column, index, None, options, is_routed=True
            )
            build(request, ThisMachine(request), self.cancelled, _STACKLEVEL + 1)
        except aliquot.InvalidValueError as refusal:
            return f"it cannot train the index: {refusal}"
        return None

    def _write(self, addition: Addition, reader: VectorReader) -> None:
        log = BuildLog(self._registry, _STACKLEVEL, self.cancelled)
        with reader.backend.active():
            write_addition(addition, reader, self.call.options.get("seed", 0), log)

    def _reader(self, column: VectorColumn, index: Any) -> VectorReader:
        defaults = self.call.options
        backend = self._registry.backend(defaults.get("device", "auto"))
        return reader_for(column, index, backend, defaults.get("memory_limit"))

    @property
    def _registry(self) -> aliquot.Registry:
        return self.call.options.get("registry") or aliquot.Registry.default()


def _has_changed_size(column: VectorColumn, index: Any) -> bool:
    """Return whether Lance would now split the partitions, or join them."""
    k, suited = partition_counts(column, index)
    may_shrink = index.details.get("target_partition_size") and k <= _host.MOST_PARTITIONS
    return suited >= RESIZED * k or bool(may_shrink and k >= RESIZED * suited)


def _anew(column: VectorColumn) -> VectorColumn:
    """Return the column as its dataset now has it. The commit for another index has moved that."""
    return VectorColumn.find(column.dataset, column.name)
