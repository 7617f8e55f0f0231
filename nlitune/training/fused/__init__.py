"""The fused engine: the thesis's four LSTMs, trained a cohort at a time. See docs/engine.md."""
