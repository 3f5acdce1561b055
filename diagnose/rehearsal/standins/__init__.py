"""Cheap replacements for what is too big or absent: weights, data, batches and the device. They patch nothing."""
