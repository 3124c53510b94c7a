"""Lance's index files: writing a segment or having Lance write it, checking it, and deleting it."""
