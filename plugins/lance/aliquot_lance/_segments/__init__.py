"""Lance's index files: handing it finished rows, and writing and deleting a segment."""
