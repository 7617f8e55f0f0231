"""The Triton engine: a whole cohort as one wide LSTM layer on a GPU. See docs/engine.md."""
