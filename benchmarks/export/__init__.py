"""Builds the corpus of real models: python -m benchmarks.export OUT_DIR [NAME...].

A builder writes its model to the path it is given and returns three or more feeds. The feeds
differ in every dynamic dim, the first has batch 1, and the dims within one feed are distinct,
so that a false equality between two of them shows.
"""
