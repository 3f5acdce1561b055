"""The arithmetic of memory, without torch."""
