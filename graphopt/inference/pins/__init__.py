"""What the user says of a model: sizes, shapes and values, and trust in its own types."""
