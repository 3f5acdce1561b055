"""Config files as jobs: each dialect is read into a plan, and the plan is written out as a small script."""
