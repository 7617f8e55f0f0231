"""Plotly figures, the HTML report, and the tables as files."""
