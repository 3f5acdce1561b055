"""The processes of a rehearsal: the client, the server that forks, and those that watch over its children."""
