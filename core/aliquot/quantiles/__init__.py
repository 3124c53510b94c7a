"""Quantile sketches, and the protocol of a sketcher."""

from aliquot.quantiles._protocol import Sketcher
from aliquot.quantiles._sketch import QuantileSketch

__all__ = ["QuantileSketch", "Sketcher"]
