"""Building, verifying and applying source edits."""
