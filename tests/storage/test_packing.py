import numpy as np

from nlitune.storage.packing import pack_labels, unpack_labels


def test_labels_come_back_and_their_text_can_wrap_on_a_page():
    labels = np.random.default_rng(0).integers(0, 300, 5000)
    text = pack_labels(labels)
    assert list(unpack_labels(text)) == list(labels)
    assert max(map(len, text.split())) <= 40
