"""Decision trees for gradient boosting, grown on the CPU by XGBoost's rules."""

from aliquot.trees._grower import Grower
from aliquot.trees._lambdarank import LambdaRank
from aliquot.trees._logistic import logistic_gradients
from aliquot.trees._rules import Rules
from aliquot.trees._table import Table
from aliquot.trees._tree import Tree

__all__ = ["Grower", "LambdaRank", "Rules", "Table", "Tree", "logistic_gradients"]
