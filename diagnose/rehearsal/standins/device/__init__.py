"""The target device, imitated on a CPU: which tensors would be on it, and what its kernels would allocate."""
