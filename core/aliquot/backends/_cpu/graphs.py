"""The CPU's kernels of neighbour graphs. Most run on one thread, since callers `map` batches."""

from functools import partial

import numpy as np

from aliquot._jit.decorators import frozen
from aliquot._jit.threads import parallel_for
from aliquot.backends._cpu.kernels import links as link_kernels
from aliquot.backends._cpu.kernels import nodes as node_kernels
from aliquot.backends._cpu.kernels import scan
from aliquot.backends._reference.graphs import Array, GraphKernels, Lists, Nodes


class CpuGraphKernels(GraphKernels):
    def _round_nodes(self, rows: Array, origins: Array, labels: Array, values: Array) -> Array:
        terms = np.empty((len(rows), 2))
        task = partial(
            node_kernels.round_nodes,
            frozen(rows, np.float32),
            frozen(origins, np.float32),
            frozen(labels, np.int32),
            values,
            terms,
        )
        parallel_for(task, len(rows), rows.size)
        return terms

    def _scan_lists(
        self,
        queries: Nodes,
        points: Nodes,
        point_lists: Lists,
        search_lists: Lists,
        searches: Array,
        keys: Array,
    ) -> None:
        scan.scan_lists(queries, points, point_lists, search_lists, searches, keys)

    def _select_links(
        self, nodes: Nodes, links: Array, batch: Array, keys: Array, degree: int
    ) -> None:
        link_kernels.select_links(nodes, links, batch, keys, degree)

    def _reverse_links(self, links: Array) -> Lists:
        return Lists(*link_kernels.reverse_links(links))

    def _reciprocate_links(
        self, nodes: Nodes, links: Array, batch: Array, reverse: Lists, degree: int
    ) -> None:
        link_kernels.reciprocate_links(nodes, links, batch, reverse, degree)

    def _repair_links(self, links: Array, max_links: int, n_starts: int) -> None:
        link_kernels.connect_from_first_node(links, max_links)
        link_kernels.connect_to_first_node(links, n_starts)
