"""Operators that the user declares in a TOML file."""
