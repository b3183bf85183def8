import gzip
import struct

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image

from dgm_core.data.dataset import Data, load_data
from dgm_core.data.tables import TableHints, read_csv, write_csv
from dgm_core.data.toy import TOY_SETS
from dgm_core.errors import InputError

CLEAN = "größe,mass\n1.5,-2\n3,4e2\n"


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode(),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace(",", ";").replace(".", ",").encode("cp1252"),
        ("Measurements\n\n" + CLEAN.replace("\n", ",\n\n")).encode(),
        '"größe", "mass"\n"1.5", −2\n 3 ,400'.encode(),
        ",größe,mass\n0,1.5,-2\n1,3,400\n".encode(),
        ",größe,mass\n71,1.5,-2\n4,3,400\n".encode(),
        ",,größe,mass\nnorth,7,1.5,-2\nsouth,7,3,400\n".encode(),
        ",Unnamed: 0,größe,mass\n0,71,1.5,-2\n1,4,3,400\n".encode(),
        "# größe mass\n  1.5   -2\n  3    400\n".encode(),
        ("Eggs by nest, second visit\n" + CLEAN).encode(),
        ("1998\n" + CLEAN).encode(),
        "größe,mass\n-,-\n1.5,(2)\n3,400\n".encode(),
    ],
)
def test_tables_as_people_save_them(tmp_path, content):
    (tmp_path / "a.csv").write_bytes(content)
    data = load_data(tmp_path / "a.csv")
    assert (data.values.tolist(), data.columns) == ([[1.5, -2], [3, 400]], ("größe", "mass"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,2\n\nten,4\n", "row 4, column 'a': 'ten' is not a number"),
        ("1,2\n3,inf\n", "row 2, column 2"),
        ("a,b\n1,2\n3,4\n5\n", "row 4 has 1 cells"),
        ("a,b\nx,2\ny,4\nTotal,6\n\n", "row of totals"),
        ("a,b\n1,1/2/24\n2,13/4/24\n", "row 2, column 'b'.*not a date"),
        ("a b\n1 2\n3\n5 6\n", "row 3 has 1 cells"),
        ("a,b\n1,01/02/2024\n2,03/04/2024\n", "row 2, column 'b'.*day first or month first"),
        ("a,b\n1,2024-01-31\n2,2024-02-30\n", "row 3, column 'b'.*not a date"),
        ("a,b\n" + "".join(f"1,{n}.5%\n" for n in range(30)), "'0.5%' is not a number"),
        ("a,b\n" + "".join(f"1,{n}\n2,<LOD\n" for n in range(30)), "row 3.*NAME=category"),
        ("a,b\n1,2\n3,1e999\n", "column 'b'"),
        ("a,b\n1,2\n3,4,5\n", "row 3 has 3 cells"),
        ("a;b\n1,234;2\n3;4\n", "thousands or decimals"),
        ("a,b\ncm,kg\n1,2\n3,4\n", "row 2, column 'a': 'cm'"),
        ("a,b\n", "no row of numbers"),
        ("", "no row of numbers"),
        ("a,b\n1,2\n3,2024_01\n", "'2024_01' is not a number"),
        ('a,b\n1,"2\n3,4\n', "quotation mark"),
        pytest.param("a,b\n" + "1,2\n" * 70_000 + "3,x\n", "row 70002, column 'b'", id="late"),
    ],
)
def test_a_bad_cell_is_named(tmp_path, text, message):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        load_data(tmp_path / "a.csv")


@given(
    arrays(
        np.float64,
        array_shapes(min_dims=2, max_dims=2),
        elements=st.floats(allow_nan=False, allow_infinity=False),
    )
)
def test_written_tables_read_back_exactly(tmp_path_factory, values):
    path, names = (
        tmp_path_factory.mktemp("csv") / "a.csv",
        tuple(f"a, {n}" for n in range(values.shape[1])),
    )
    write_csv(path, values, names)
    found, found_names = read_csv(path)
    assert np.array_equal(found, values) and found_names == names


@pytest.mark.parametrize(
    "text",
    ['0,1\n"1,712.5",-2\n', "a;b\n1.712,5;-2\n", "a\tb\n1\xa0712,5\t-2\n", "１７１２．５,-2\n"],
)
def test_numbers_as_people_write_them(tmp_path, text):
    (tmp_path / "a.csv").write_text(text, encoding="utf-8")
    assert read_csv(tmp_path / "a.csv")[0].tolist() == [[1712.5, -2]]


def read(folder, text, **hints):
    (folder / "a.csv").write_text(text)
    values, names = read_csv(folder / "a.csv", TableHints(**hints))
    return values.tolist(), names


@pytest.mark.parametrize(
    ("first", "rest"),
    [
        ("550,560,575", "0.2,0.4,0.3\n0.1,0.5,0.6\n"),
        ("550.5,551.5,552.5", "0.2,0.4,0.3\n0.1,0.5,0.6\n"),
        ("2011,2012", "1500,2500\n12,40\n"),
        ("0,1,2", "4,6,8\n9,1,1\n"),
        ("8812,5107", "3,4\n5,1\n" * 6),
    ],
)
def test_a_numeric_header_is_never_guessed(tmp_path, first, rest):
    with pytest.raises(InputError, match=r"row 1.*--header or --no-header"):
        read(tmp_path, f"{first}\n{rest}")
    rows = [[float(cell) for cell in line.split(",")] for line in [first, *rest.split()]]
    assert read(tmp_path, f"{first}\n{rest}", header=True) == (rows[1:], tuple(first.split(",")))
    assert read(tmp_path, f"{first}\n{rest}", header=False) == (rows, None)


@pytest.mark.parametrize(
    ("text", "rows", "names"),
    [
        ("12 345.5\n7 120.5\n", [[12, 345.5], [7, 120.5]], None),
        ("0,1\n1,1\n0,1\n", [[0, 1], [1, 1], [0, 1]], None),
        (",0,1\n5,3,4\n2,6,7\n", [[3, 4], [6, 7]], ("0", "1")),
        (",b\n0.5,1\n1.5,2\n", [[0.5, 1], [1.5, 2]], ("column 1", "b")),
        ("a;b\n2.375;1\n0.5;2\n", [[2.375, 1], [0.5, 2]], ("a", "b")),
        ("a;b\n2.375;1\n1.000.000;2\n", [[2375, 1], [1e6, 2]], ("a", "b")),
        ("a,b\n2.375,1\n12,2\n", [[2.375, 1], [12, 2]], ("a", "b")),
    ],
)
def test_a_clear_file_needs_no_option(tmp_path, text, rows, names):
    assert read(tmp_path, text) == (rows, names)


@pytest.mark.parametrize("delimiter", ";\t")
def test_points_that_may_group_thousands_are_never_guessed(tmp_path, delimiter):
    text = "a;b\n2.375;1\n640;2\n31.000;3\n".replace(";", delimiter)
    with pytest.raises(InputError, match=r"row 2: the mark in 2\.375.*--decimal comma"):
        read(tmp_path, text)
    assert read(tmp_path, text, decimal="comma")[0] == [[2375, 1], [640, 2], [31000, 3]]
    assert read(tmp_path, text, decimal="point")[0] == [[2.375, 1], [640, 2], [31, 3]]


@pytest.mark.parametrize("names", [("-log(p)", "=b"), ("2011", "2012"), ("-5", "dose")])
def test_a_written_table_matches_the_columns_that_it_came_from(tmp_path, names):
    values = torch.tensor([[0.5, 1.5], [2.5, 3.5], [4.5, 0.5]]).double()
    write_csv(tmp_path / "a.csv", values.numpy(), names)
    assert torch.equal(
        load_data(tmp_path / "a.csv").in_order_of(names[::-1]).values, values.flip(1)
    )
    assert Data(values, names).in_order_of(load_data(tmp_path / "a.csv").columns).values is values


def test_a_column_name_is_never_a_formula(tmp_path):
    write_csv(tmp_path / "a.csv", np.zeros((1, 1)), ["=1+1"])
    assert (tmp_path / "a.csv").read_text().startswith("'=")


def test_arrays_are_checked(tmp_path):
    np.save(tmp_path / "a.npy", np.array([[1, 2], [3, np.inf]]))
    with pytest.raises(InputError, match="row 2, column 2"):
        load_data(tmp_path / "a.npy")
    np.save(tmp_path / "a.npy", np.array([{}, {}]))
    with pytest.raises(InputError, match="of numbers"):
        load_data(tmp_path / "a.npy")
    with pytest.raises(InputError, match=r"must be \[n, c, h, w\]"):
        load_data(torch.zeros(5, 32, 32, 3))


def test_mnist_files_and_image_folders(tmp_path):
    (tmp_path / "raw").mkdir()
    content = struct.pack(">4I", 0x803, 2, 2, 3) + bytes(range(12))
    (tmp_path / "raw/t10k-images-idx3-ubyte.gz").write_bytes(gzip.compress(content))
    assert torch.equal(load_data(tmp_path).values, torch.arange(12.0).view(2, 1, 2, 3))
    (tmp_path / "raw/t10k-labels-idx1-ubyte").write_bytes(struct.pack(">2I2B", 0x801, 2, 7, 3))
    assert load_data(tmp_path).classes.tolist() == [7, 3]
    (folder := tmp_path / "raw/photos").mkdir()
    for name, mode in (("a.png", "L"), ("b.BMP", "RGB")):
        Image.new(mode, (30, 20), "grey").save(folder / name)
    assert torch.equal(load_data(folder, 8).values, torch.full((2, 1, 8, 8), 128.0))
    (folder / "c.jpg").write_text("not a picture")
    with pytest.raises(InputError, match=r"c\.jpg"):
        load_data(folder)


@pytest.mark.parametrize("name", TOY_SETS)
def test_built_in_sets_are_always_the_same(name):
    assert load_data(name).values.shape == (10_000, 2)
    digests = []
    for seed in (1, 2):
        torch.manual_seed(seed)
        digests.append(load_data(name).digest())
    assert digests[0] == digests[1]
