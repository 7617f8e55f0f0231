"""Trials read back, from the database or from CSV. Imports no torch."""
