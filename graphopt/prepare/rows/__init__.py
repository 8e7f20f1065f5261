"""Giving a model another batch size, so that each row gets what a run of its own would."""
