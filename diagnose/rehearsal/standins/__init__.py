"""Cheap replacements for what is too big or absent: weights, data, devices, predictions and metrics."""
