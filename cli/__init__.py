"""The command line. It imports onnx and numpy only once a command needs them."""

from .app import main

__all__ = ["main"]
