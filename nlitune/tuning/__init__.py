"""Running studies: samplers, pruners, storage, workers, and reading the results back."""
