from collections import Counter

import numpy as np

from aliquot_lance._build.stats import EncodeStats


def test_the_counts_of_workers_add_up():
    a = EncodeStats(np.array([1, 2]), Counter(null=3), 1, 50, [(0, 1, 1)])
    both = a + EncodeStats(np.array([10, 0]), Counter(null=4, zero=1), 2, 70, [(2, 3, 1)])
    assert both.sizes.tolist() == [11, 2]
    assert both.left_out == {"null": 7, "zero": 1}
    assert (both.dropped, both.device_peak, len(both.spans)) == (3, 70, 2)
