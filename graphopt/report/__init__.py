"""One data model, and a renderer for each format."""
