"""The command line. It imports onnx and numpy only once a command needs them."""

from .process import main

__all__ = ["main"]
