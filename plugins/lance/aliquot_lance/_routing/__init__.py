"""`enable`: aliquot does the work of the hosts' own calls that build and add to indexes."""
