"""Invalid files: tidying those whose meaning is beyond doubt, and repairing others on request."""
