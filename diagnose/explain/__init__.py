"""Finds the memory errors in a log, and says what their figures show."""
