"""`nlitune tune`: an ordinary study, planned and steered to fit a budget of time."""
