"""From a winner to a paper's tables: new seeds, other test sets, and comparisons."""
