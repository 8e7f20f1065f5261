"""Inputs on which a model can run: generated from what inference knows, or read from files."""

from graphopt.verify.inputs.given import given_feeds, read_samples
from graphopt.verify.inputs.landmarks import Landmarks
from graphopt.verify.inputs.roles import Profile, Role, profiles_of
from graphopt.verify.inputs.sizes import SizePlanner, Sizes
from graphopt.verify.inputs.values import InputMaker, Setting, Style

__all__ = [
    "InputMaker",
    "Landmarks",
    "Profile",
    "Role",
    "Setting",
    "SizePlanner",
    "Sizes",
    "Style",
    "given_feeds",
    "profiles_of",
    "read_samples",
]
