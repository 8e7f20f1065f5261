"""Each command's work on files, from paths to a report."""
