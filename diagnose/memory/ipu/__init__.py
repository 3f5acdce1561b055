"""Pipelines of IPUs: the rules of an IPUConfig, the memory of each chip, and a solver. None of it imports torch."""
