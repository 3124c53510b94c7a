"""How many CPUs the process may use, given its affinity mask and its container's quota.

The standard library ignores quotas, and a thread for each of a large machine's CPUs would use up a
small quota in contention. `loky.cpu_count` (and so joblib's) is not used, for two reasons:

- As of loky 3.7 it reads only the control group at the top of the mount. So it misses a quota on a
  nested group, which is where systemd's `CPUQuota` puts one.
- Importing loky takes 40 ms, and joblib 130 ms. A fresh process has about 100 ms to spare in all,
  if it is to stay within 1.25 times the time of XGBoost alone.
"""

import functools
import math
import os
from contextlib import suppress
from pathlib import Path

_ROOT = Path("/")  # tests point this at a folder of their own


def usable_cpus() -> int:
    """Return the number of CPUs that the process may use. A fractional quota is rounded up."""
    has_affinity = hasattr(os, "sched_getaffinity")
    n_cpus = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count()
    return math.ceil(min(n_cpus or 1, _cpu_quota(_ROOT)))


@functools.cache
def _cpu_quota(root: Path) -> float:
    """Return the least quota, in CPUs, of the process's control groups and of their ancestors."""
    try:
        memberships = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return math.inf
    least = math.inf
    for membership in memberships:
        _, controllers, group_name = membership.split(":", 2)
        mount = root / "sys/fs/cgroup" / controllers
        group = Path(group_name.lstrip("/"))
        for folder in group, *group.parents:
            least = min(least, _quota_of_group(mount / folder, is_version_2=not controllers))
    return least


def _quota_of_group(folder: Path, is_version_2: bool) -> float:
    """Return one control group's quota in CPUs, or infinity if it has none."""
    with suppress(OSError, ValueError):  # the files are missing, or the quota is "max"
        if is_version_2:
            quota, period = (folder / "cpu.max").read_text().split()
        else:
            quota = (folder / "cpu.cfs_quota_us").read_text()
            period = (folder / "cpu.cfs_period_us").read_text()
        if int(quota) > 0:
            return int(quota) / int(period)
    return math.inf
