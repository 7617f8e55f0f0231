import numpy as np
import pytest

from nlitune.data.loading import load_data
from nlitune.data.synthetic import write_demo_inputs
from nlitune.home import Home
from nlitune.specs.loading import load_catalog


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    return write_demo_inputs(tmp_path_factory.mktemp("demo"))


def test_the_bytes_are_the_same_every_time(config, tmp_path):
    def contents(folder):
        return {path.name: path.read_bytes() for path in folder.iterdir()}

    assert contents(write_demo_inputs(tmp_path / "again").parent) == contents(config.parent)


@pytest.mark.parametrize("name", ["demo_en", "demo_pt", "demo_en2"])
def test_each_corpus_is_clean_and_learnable_only_from_both_sentences(config, name):
    catalog = load_catalog(config)
    data = load_data(catalog.datasets[name], catalog.embeddings["demo"], Home.locate())
    assert (len(data.train), data.coverage, data.warnings) == (800, 1, ())

    def accuracy(*sides):
        def sums(split):
            parts = [getattr(split, side) for side in sides]
            return np.hstack([np.add.reduceat(data.vectors[p.ids], p.offsets[:-1]) for p in parts])

        weights = np.linalg.lstsq(sums(data.train), np.eye(3)[data.train.labels], rcond=1e-4)[0]
        return ((sums(data.test) @ weights).argmax(1) == data.test.labels).mean()

    both = accuracy("premises", "hypotheses")
    assert both > 0.85
    assert both > max(accuracy("premises"), accuracy("hypotheses")) + 0.05
