"""From a winner to a paper: repeats over seeds, scores on other data, and comparisons."""
