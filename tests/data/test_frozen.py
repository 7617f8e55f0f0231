"""The cache of frozen layers, with a stand-in for the layers."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from nlitune.data import frozen
from nlitune.data.frozen import FrozenOutputs, idle_entries
from nlitune.errors import NlituneError
from nlitune.home import Home

LENGTHS = np.random.default_rng(0).integers(1, 9, 100)
ROWS = np.array([99, 0, 41, 0, 7])
SIZE = 4 * 2 * LENGTHS.sum()


def outputs(rows, depth):
    """Each layer adds 1 to a token's row and position."""
    places = [(row, position) for row in rows for position in range(LENGTHS[row])]
    return np.array(places, np.float32) + depth


class Layers:
    def __init__(self):
        self.runs = []  # how many layers each call ran

    def __call__(self, rows, depth, known):
        self.runs.append(depth - (known.depth if known else 0))
        return (known.read(rows) if known else outputs(rows, 0)) + self.runs[-1]


def entry(key="a", depth=2):
    return FrozenOutputs(Home.locate().frozen, key, depth, LENGTHS, 2)


def filled(key="a", depth=2):
    """The calls that filling an entry takes, once it is seen to give the right outputs."""
    found, layers = entry(key, depth), Layers()
    assert found.fill(layers, int)
    np.testing.assert_array_equal(found.known(layers).read(ROWS), outputs(ROWS, depth))
    return layers.runs


def kept():
    return sorted(folder.name[0] for folder in Home.locate().frozen.iterdir())


def test_a_block_is_computed_once_and_from_the_deepest_output_below_it():
    assert filled(depth=2) == [2] * 4
    assert filled(depth=2) == []
    assert filled(depth=1) == [1] * 4
    assert filled(depth=5) == [3] * 4
    assert filled("b", depth=5) == [5] * 4


def test_long_pairs_make_smaller_blocks():
    lengths = np.array([*[8000] * 5, *[10] * 32])
    blocks = FrozenOutputs(Path(), "a", 1, lengths, 2).blocks
    assert [rows.tolist() for rows in blocks] == [[*range(5, 37)], [0, 1], [2, 3], [4]]


def test_an_interrupted_fill_keeps_its_blocks():
    layers = Layers()

    def poll():
        if len(layers.runs) == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        entry().fill(layers, poll)
    assert len(filled()) == 1


def test_a_process_killed_as_it_writes_leaves_no_wrong_block_and_no_claim():
    script = """
import os, signal
from tests.data.test_frozen import Layers, entry
layers = Layers()
os.fsync = lambda file: len(layers.runs) == 3 and (
    os.ftruncate(file, 10), os.kill(os.getpid(), signal.SIGKILL)
)
entry().fill(layers, int)
"""
    killed = subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[2])
    assert killed.returncode == -signal.SIGKILL
    assert len(idle_entries(Home.locate().frozen)) == 1
    assert len(filled()) == 2


def test_two_workers_share_the_filling():
    first, second = Layers(), Layers()
    assert entry().fill(first, lambda: len(first.runs) == 1 and entry().fill(second, int))
    assert (len(first.runs), len(second.runs)) == (1, 3)


def test_blocks_that_are_deleted_or_cut_short_under_a_trial_are_computed_again():
    found, layers, every = entry(), Layers(), np.arange(100)
    found.fill(layers, int)
    gone, short, empty, _ = Home.locate().frozen.glob("*/*.f32")
    gone.unlink()
    os.truncate(short, 8)
    os.truncate(empty, 0)
    np.testing.assert_array_equal(found.known(layers).read(every), outputs(every, 2))
    assert len(layers.runs) == 4 + 3


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_nothing_stays_mapped_after_a_read():
    found = entry()
    found.fill(Layers(), int)
    assert len(found.known(None).read(ROWS)) == LENGTHS[ROWS].sum()
    assert ".f32" not in Path("/proc/self/maps").read_text()


def test_the_least_recently_used_make_room_but_never_one_in_use(monkeypatch, caplog):
    monkeypatch.setenv("NLITUNE_CACHE_GB", str(2.5 * SIZE / 1e9))
    filled("a"), filled("b")
    for age, folder in enumerate(sorted(Home.locate().frozen.iterdir())):
        os.utime(folder, (age, age))
    filled("a"), filled("c")
    assert kept() == ["a", "c"]
    in_use = [entry("a"), entry("d")]
    assert all(each.fill(Layers(), int) for each in in_use)
    assert not entry("e").fill(None, int)
    assert kept() == ["a", "d"]
    assert "computed at every step" in caplog.text
    assert "NLITUNE_CACHE_GB" in caplog.text


def test_half_of_the_disk_is_left_to_the_checkpoints(monkeypatch, caplog):
    usage = frozen.shutil.disk_usage(".")._replace(free=2 * SIZE - 2)
    monkeypatch.setattr(frozen.shutil, "disk_usage", lambda _: usage)
    assert not entry().fill(None, int)
    assert "Free some of that disk" in caplog.text


@pytest.mark.parametrize("limit", ["much", "-1", "nan"])
def test_a_bad_limit_is_named(limit, monkeypatch):
    monkeypatch.setenv("NLITUNE_CACHE_GB", limit)
    with pytest.raises(NlituneError, match="NLITUNE_CACHE_GB must be a number"):
        filled()


def test_clean_removes_all_but_the_entries_in_use(nlitune_cli):
    filled("a")
    in_use = entry("b")
    in_use.fill(Layers(), int)
    assert "outputs of frozen layers" in nlitune_cli("clean", "--yes").out
    assert kept() == ["b"]
    del in_use
    nlitune_cli("clean", "--yes")
    assert kept() == []
