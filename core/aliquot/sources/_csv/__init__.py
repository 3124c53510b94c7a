"""Reading CSV: tables and vocabularies. Arrow parses the cells and converts their types."""
