"""Statistics over trials: DataFrames in, DataFrames out. No torch, no plots."""
