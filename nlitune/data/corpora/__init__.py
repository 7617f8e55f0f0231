"""Files of sentence pairs, in every form in which they come."""
