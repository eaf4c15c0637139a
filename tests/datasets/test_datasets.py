"""The shipped data sets and their credit."""

import re
from importlib import resources

import pytest

import psychobayes as pb

SHAPES = {
    "lsat7": (1000, 5),
    "sat12": (600, 32),
    "sat12_key": (32, 1),
    "pisa": (565, 16),
    "science": (392, 4),
    "verbagg": (316 * 24, 9),
    "holzinger_swineford": (301, 15),
    "political_democracy": (75, 11),
    "bfi": (2800, 28),
    "carcinoma": (118, 7),
    "cheating": (319, 5),
    "fraction": (536, 20),
    "fraction_q": (20, 8),
}


def test_every_shipped_file_is_in_the_catalog():
    names = [file.name for file in resources.files(pb.datasets).iterdir()]
    files = {name.removesuffix(".csv") for name in names if name.endswith(".csv")}
    assert files == set(pb.datasets.catalog().index) == set(SHAPES)


@pytest.mark.parametrize("name", SHAPES)
def test_a_data_set_is_whole_and_credited(name):
    frame = pb.datasets.load(name)
    assert frame.shape == SHAPES[name]
    assert frame.attrs["description"]
    assert re.search(r"\(\d{4}\)", frame.attrs["credit"])
    assert re.match(r"R package .+ \(GPL", frame.attrs["origin"])


def test_the_q_matrix_is_indexed_by_the_fraction_items():
    q_matrix = pb.datasets.load("fraction_q")
    assert list(q_matrix.index) == list(pb.datasets.load("fraction").columns)
    assert q_matrix.isin([0, 1]).all(axis=None) and q_matrix.any(axis=1).all()


def test_editing_a_loaded_frame_leaves_the_next_alone():
    frame = pb.datasets.load("lsat7")
    frame.iloc[0, 0] = 7
    assert pb.datasets.load("lsat7").iloc[0, 0] == 0


def test_a_misspelt_name_gets_a_suggestion():
    with pytest.raises(pb.DataError, match="Did you mean 'lsat7'"):
        pb.datasets.load("LSAT")
