"""Reads the command or the shell script that a job is started with. Nothing is executed."""
