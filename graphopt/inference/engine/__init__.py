"""The facts of all variables, kept in step with edits."""
