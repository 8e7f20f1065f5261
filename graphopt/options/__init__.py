"""What users write in options and files, read into values that every layer can take."""
