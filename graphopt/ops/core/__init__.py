"""The table of operators, and what their rules share."""
