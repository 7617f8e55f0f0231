"""Plotly figures, as plain dictionaries: a report holds hundreds, and validating each is slow."""
