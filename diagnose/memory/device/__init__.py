"""Target devices and models of their allocators. Nothing here imports torch."""
