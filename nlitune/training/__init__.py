"""Protocols, the cohort loop, engines and checkpoints. Knows no Optuna and no database."""
