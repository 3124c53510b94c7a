"""A dataset as vectors: finding a column, and reading all of it or a sample."""
