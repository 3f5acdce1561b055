"""What the user wants to run, and what can be read from it without running it."""
