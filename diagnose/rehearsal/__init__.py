"""Runs a job in a guarded process and records evidence. Only this package imports torch, and only there."""
