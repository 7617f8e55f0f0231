"""optuna-dashboard, with the cross-study page beside it."""
