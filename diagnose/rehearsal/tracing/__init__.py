"""Records what a job would allocate on its target device, while it runs weightless on a CPU."""
