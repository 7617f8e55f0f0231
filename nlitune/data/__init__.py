"""Corpora, text, word vectors, downloads and the encoded cache. Imports no torch."""
