"""`evaluate`: exact neighbours, trials of search, drift and plots."""
