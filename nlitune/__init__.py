"""Tune natural language inference models with Optuna."""
