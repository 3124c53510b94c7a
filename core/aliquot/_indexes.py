"""What the core shares with the plugin that builds indexes. It is private, and free to change."""

from aliquot._jit.cache import cached
from aliquot._scratch import abandoned_folders, owned_folder
from aliquot.backends._reference.codes import Shaping
from aliquot.cluster._ivf import FEWEST_QUERIES, IvfKMeans
from aliquot.cluster._probing import Probing
from aliquot.codes._anisotropic import fit_shaping

__all__ = [
    "FEWEST_QUERIES",
    "IvfKMeans",
    "Probing",
    "Shaping",
    "abandoned_folders",
    "cached",
    "fit_shaping",
    "owned_folder",
]
