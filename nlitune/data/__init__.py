"""Corpora, text, word vectors, downloads and the cache. Start at `loading.load_data`."""
