"""What a worker does: claim cells, train them, record them and hand them over."""
