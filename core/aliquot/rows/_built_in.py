"""What sets aliquot's own row samplers apart from those of other authors.

To add a sampler to aliquot itself, read `RowSampler` first. Then:

1. Subclass `BuiltInSampler` in a new file of this folder, and set `__module__ = "aliquot.rows"` in
   the class body. If it has options, make it a frozen dataclass. `_plans.py` has the common steps.
2. Export it from `__init__.py`, and give it a name in `aliquot/_plugins/builtins.py`.
3. Add it to the table in `docs/guides/sampling.md`, and to `CASES` in `tests/core/test_pickles.py`.
4. In `tests/core/rows/test_samplers.py`, add its name to `COLUMNS_READ` if it reads a column, or
   else to `WITHOUT_COLUMNS`. Either list has its contract checked.
5. Run `python3 run.py -e quick -- tests/core -m "" -k "sampler or pickle"`.
6. When it is released, add it to `ROW_SAMPLERS` in `tests/release/promises.py`, to pin its draws.

What a released sampler draws for a seed never changes, so neither may the name of its stream.
"""

from typing import Any

from aliquot._pickles import pack_state, unpack_state
from aliquot.rows._protocol import RowSampler


class BuiltInSampler(RowSampler):
    """A row sampler whose pickle holds a version, and its options under their public names."""

    def __getstate__(self) -> dict[str, Any]:
        return pack_state(self, fields={})

    def __setstate__(self, state: Any) -> None:
        unpack_state(self, state)


def is_built_in(sampler: RowSampler) -> bool:
    """Return whether this package defines the sampler's class. A user's subclass is not ours."""
    module = type(sampler).__module__
    return module == __package__ or module.startswith(f"{__package__}.")
