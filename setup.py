"""pyproject.toml can find packages or rename one, but not both. All else is there."""

from setuptools import find_packages, setup

setup(packages=[*find_packages(include=["graphopt", "graphopt.*"]), "graphopt_cli"])
