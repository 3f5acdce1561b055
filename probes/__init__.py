"""The built-in probes, one for each family of failure."""
