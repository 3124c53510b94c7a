"""`Subsample`: drawing the rows of each round, on one worker or on many."""
