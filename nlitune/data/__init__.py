"""Corpora, text, word vectors, downloads and the encoded cache. Imports no torch.

Training needs only `loading.load_data`. To treat new sentences as training did:

- `corpora.pairs.read_pairs(path, needs_labels=False).pairs` gives every pair of a file, in order;
- `text.Tokenizer(dataset.text_settings)` splits a sentence, and those settings are plain JSON;
- `lookup.Lookup(words, settings.substitutions)` finds each word's row;
- `embedding.first_rows(embedding, language, home, count)` reads the original file's first rows.
"""
