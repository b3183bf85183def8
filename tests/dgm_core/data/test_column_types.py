import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dgm_core.data.coding import TableCoding
from dgm_core.data.columns import ColumnType
from dgm_core.data.continuous import Continuous
from dgm_core.data.dataset import load_data
from dgm_core.data.levels import Levels
from dgm_core.data.tables import read_csv
from dgm_core.errors import InputError
from tests.dgm_core.data.tables import patient_table

KINDS = ["integer", "text", "text", "boolean", "integer", "integer", *["number"] * 3, "date"]
WRITERS = {
    "a.csv": lambda frame, path: frame.to_csv(path, index=False),
    "index.csv": lambda frame, path: frame.set_axis(frame.index[::-1]).to_csv(path),
    "german.csv": lambda frame, path: frame.to_csv(
        path, index=False, sep=";", decimal=",", date_format="%d.%m.%Y", encoding="cp1252"
    ),
    "american.tsv": lambda frame, path: frame.to_csv(
        path, index=False, sep="\t", date_format="%m/%d/%Y"
    ),
    "named.csv": lambda frame, path: frame.to_csv(path, index=False, date_format="%d %b %Y"),
    "a.xlsx": lambda frame, path: frame.to_excel(path, startrow=2, startcol=1),
    "a.parquet": lambda frame, path: frame.set_axis(frame.index[::-1]).to_parquet(path),
}


def read(folder, text, **options):
    (folder / "a.csv").write_text(text, encoding="utf-8")
    return load_data(folder / "a.csv", **options)


@pytest.mark.parametrize("name", WRITERS)
def test_every_file_reads_as_its_frame_does(tmp_path, name):
    frame = patient_table(60).replace("+icu", "icu")
    WRITERS[name](frame, tmp_path / name)
    expected, found = load_data(frame), load_data(tmp_path / name)
    assert [kind.kind for kind in found.types] == KINDS
    assert found.identifiers == ["patient_id", "name"]
    assert (found.columns, found.types) == (expected.columns, expected.types)
    torch.testing.assert_close(found.values, expected.values, equal_nan=True, rtol=1e-14, atol=0)
    pd.testing.assert_frame_equal(found.to_frame(), frame, check_dtype=False)


@pytest.mark.parametrize("name", ["a.xlsx", "a.parquet"])
def test_a_file_that_is_cut_short_is_named(tmp_path, name):
    WRITERS[name](patient_table(9), tmp_path / name)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:500])
    with pytest.raises(InputError, match="cut short"):
        load_data(tmp_path / name)


@pytest.mark.parametrize("gap", ["", "NA", "N/A", "nan", "NULL", "?", "#N/A"])
def test_missing_numbers(tmp_path, gap):
    data = read(tmp_path, f"a,b\n{gap},TRUE\n1.5,{gap}\n2,false\n")
    assert data.values.nan_to_num(-9).tolist() == [[-9, 1], [1.5, -9], [2, 0]]
    with pytest.raises(InputError, match="column 'a': a value is missing"):
        read_csv(tmp_path / "a.csv")


@pytest.mark.parametrize(
    ("text", "names", "rows"),
    [
        ("5.5,oak\n4.5,ash\n", None, [[5.5, "oak"], [4.5, "ash"]]),
        ("a,b\nNA,None\nZA,x;y\n", ("a", "b"), [["NA", "None"], ["ZA", "x;y"]]),
        ("Trees\n\n,a,b\n\nr1,x,y\nr2,z,y\nr3,x,v\n", ("a", "b"), [[*"xy"], [*"zy"], [*"xv"]]),
        ("zip,b\n02134,$5.50\n10001,-$3\n", ("zip", "b"), [["02134", 5.5], ["10001", -3]]),
        ("a,b\n2,1\n5+,1\n5+,1\n4,1\n", ("a", "b"), [["2", 1], ["5+", 1], ["5+", 1], ["4", 1]]),
        ("a,b\n1,é\xa0x\n2,e\u0301 x \n", ("a", "b"), [[1, "é x"], [2, "é x"]]),
        ('a,b\n1,"x\ny"\n2,z\n', ("a", "b"), [[1, "x\ny"], [2, "z"]]),
    ],
)
def test_labels_stay_as_written(tmp_path, text, names, rows):
    data = read(tmp_path, text)
    assert (data.columns, data.to_frame().to_numpy().tolist()) == (names, rows)


def test_codes_with_leading_zeros_are_numbers_to_a_model_of_numbers(tmp_path):
    data = read(tmp_path, "month,b\n07,1\n11,2\n")
    assert data.with_types([ColumnType()] * 2).values.tolist() == [[7, 1], [11, 2]]


def test_a_first_row_of_labels_that_recur_is_never_guessed(tmp_path):
    text = "x,s\nb,s\nx,y\n"
    with pytest.raises(InputError, match="--header or --no-header"):
        read(tmp_path, text)
    assert [len(read(tmp_path, text, header=h).values) for h in (True, False)] == [2, 3]


def test_only_identifiers_are_left_out_and_a_role_overrides_that():
    count = np.arange(40)
    columns = {"row": count + 1, "userID": 7 * count, "year": count + 1980, "paid": 3 * count}
    frame = pd.DataFrame(columns | {"shop_id": count % 4, "time": count + 1_700_000_000})
    assert load_data(frame).identifiers == ["row", "userID"]
    assert load_data(frame.to_numpy()).identifiers == []
    data = load_data(frame, roles={"row": "number", "year": "identifier", "shop_id": "category"})
    assert data.identifiers == ["userID", "year"] and data.types[4].labels == (0, 1, 2, 3)


@given(st.lists(st.integers(1, 500), min_size=1, max_size=40), st.booleans())
def test_levels_decode_to_themselves_and_noise_to_their_shares(counts, ordered):
    levels, each = Levels(tuple(counts), ordered), np.arange(len(counts))
    centres, spreads = levels.encode(each)
    for deviations in (-2.9, 0, 2.9, 1e9):
        decoded = levels.decode(centres + deviations * spreads)
        assert np.array_equal(decoded, each) or (deviations == 1e9 and decoded.max() < len(counts))
    normal = np.random.default_rng(0).normal(size=(20_000, levels.size))
    skewed = 0.5 * normal + 1
    for drawn in (levels.decode(normal), levels.calibrated(skewed).decode(skewed)):
        shares = np.bincount(drawn, minlength=len(counts)) / len(drawn)
        assert shares == pytest.approx(np.array(counts) / sum(counts), abs=0.015)


def test_a_table_survives_its_coding_and_any_channels_decode_to_valid_cells():
    data = load_data(patient_table(300).iloc[:, 2:])
    coding = TableCoding.of(data.values, data.types)
    coding = TableCoding(coding.columns, coding.rows(data.values).zca())
    again = coding.restore(coding.standardise(data.values))
    torch.testing.assert_close(again, data.values, equal_nan=True, rtol=1e-5, atol=1e-5)
    torch.manual_seed(0)
    wild = coding.restore(30 * torch.randn(500, coding.size))
    for real, made in zip(data.values.T.numpy(), wild.T.numpy(), strict=True):
        assert np.nanmin(real) <= np.nanmin(made) and np.nanmax(made) <= np.nanmax(real)
        assert np.isnan(real).any() or not np.isnan(made).any()
    assert (wild[:, [0, 1, 2, 3]].nan_to_num() % 1 == 0).all() and (wild[:, 7] % 86400 == 0).all()


def test_skew_and_outliers_are_straightened_and_separate_modes_are_not():
    normal = np.random.default_rng(0).normal(size=2000)
    for skewed in (np.exp(2 * normal), 5 - np.exp(normal), np.sinh(2 * normal)):
        assert abs(np.corrcoef(Continuous.of(skewed).encode(skewed), normal)[0, 1]) > 0.99
    assert Continuous.of(np.r_[normal, 1e20]).encode(normal).std() > 0.3
    for share in (0.1, 0.25, 0.5):
        assert Continuous.of(normal + 15 * (np.arange(2000) < 2000 * share)).width == 0
