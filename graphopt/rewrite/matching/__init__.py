"""Recognizing patterns in a graph."""
