"""Finds the worst batch that a loader would give, and gives that one each time."""
