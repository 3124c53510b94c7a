"""`tune`: choosing an index and its search for a recall, from samples."""
