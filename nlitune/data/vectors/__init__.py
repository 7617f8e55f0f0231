"""Files of word vectors, read as streams so that only the rows needed are ever held."""
