"""Turns the operations of a trace into seconds on a GPU."""
