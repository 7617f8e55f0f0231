"""TOML in, validated and frozen specs out. Imports neither torch nor Optuna."""
