"""Taking over a host's own calls: patching, reaching the workers, and the record of calls.

A *host* is a library such as XGBoost. Its own function is called *stock*, and the plugin's function
that runs in its place is a *route*.

With `ALIQUOT_ENABLE` set, every Python process imports `startup` before its program. So that
module, and those that it imports, use only the quickest parts of the standard library.
"""

from aliquot._routing.environment import Target
from aliquot._routing.switch import switch_off, switch_on

__all__ = ["Target", "switch_off", "switch_on"]
