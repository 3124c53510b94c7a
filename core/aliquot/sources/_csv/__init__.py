"""Reading CSV files as people save them, and refusing those that could be misread.

`_table.py` is the source. It takes a file through these steps:

1. `_layout.py` finds the delimiter and the header.
2. `_blocks.py` cuts the text into blocks of whole rows.
3. `_cells.py` has Arrow split a block into cells, which stay text.
4. `_inference.py` decides from the first cells what each column holds, and how it is spelt.
5. `_column.py` turns cells into values, with `_numbers.py` and `_times.py`.

A *spelling* is one way to write values: a decimal mark, an order of a date's parts such as
`"dmy"`, or a `strptime` format. `_vocabulary.py` reads the weights of a list of words.
"""
