"""Giving a model another resolution or sequence length."""
