"""Studies, samplers, pruners, claims, the worker, and reading trials back."""
