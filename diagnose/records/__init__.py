"""The plain data that crosses a process or a file."""
