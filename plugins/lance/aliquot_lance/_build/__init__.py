"""`create_index` and its steps: check, sample, cluster, codebook, encode, commit."""
