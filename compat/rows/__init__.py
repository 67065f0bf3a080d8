"""The rows of the table, made from records, and what can be asked of one row."""
