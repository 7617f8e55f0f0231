"""What is stored and where: the database, its studies, cells and leases, and checkpoints."""
