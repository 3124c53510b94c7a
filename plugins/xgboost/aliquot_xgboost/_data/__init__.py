"""Reading data for training and scoring.

`opening.py` turns the user's data into a `SourceTable`, and `dmatrix.py` makes a `MatrixTable` of
a `DMatrix`. Both are a `Table`, which is all that boosting sees of the rows.
"""
