"""Deleting studies, removing the files that none needs, and merging in another's studies."""
