"""Host memory: how it is read, what a sampled rehearsal records, and what that implies at full size."""
