"""Replica equality: which variables are certain to be the same on all devices that run a model."""

from graphopt.replica.options import ReplicaOptions
from graphopt.replica.result import Replicas, analyze_replicas, protect_shards

__all__ = ["ReplicaOptions", "Replicas", "analyze_replicas", "protect_shards"]
