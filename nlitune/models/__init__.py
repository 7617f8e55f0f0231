"""Each architecture as a plain torch module: the definition of what is trained."""
