"""Measures what a runtime takes, and writes its target file."""
