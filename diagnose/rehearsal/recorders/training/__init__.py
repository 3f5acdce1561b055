"""Records what a job trains on: its passes, losses, targets and gradients."""
