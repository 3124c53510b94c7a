"""`enable`: the hosts' own `create_index`, trained by aliquot."""
