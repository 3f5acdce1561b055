"""`diagnose plan`: one job on several devices."""
