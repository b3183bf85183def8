import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.datasets import load_digits

import dgm_core
from dgm_core.data.dataset import load_data
from dgm_core.errors import InputError
from dgm_core.suite.classifiers import ImageClassifier, detection_auc
from tests.dgm_core.data.tables import patient_table


def test_samples_have_the_tables_types_shares_and_relations(tmp_path):
    real = patient_table(1000)
    dgm_core.fit("ddpm", real, 0, steps=800, batch_size=256).save(tmp_path / "model.safetensors")
    made = dgm_core.load(tmp_path).sample(2000, 0, as_frame=True)
    real = real.drop(columns=["patient_id", "name"])
    assert [(n, t.kind) for n, t in made.dtypes.items()] == [
        (n, t.kind) for n, t in real.dtypes.items()
    ]
    assert set(made["treated"]) == {0, 1} and made["cost"].equals(made["cost"].round(2))
    assert made["share"].dropna().between(0, 1).all() and made["refund"].min() == 0

    def shares(rows):
        flags = rows["smoker"], rows["share"].isna(), rows["refund"] == 0, rows["ward"] == "+icu"
        return [flag.mean() for flag in (*flags, rows["ward"].isna())]

    assert shares(made) == pytest.approx(shares(real), abs=0.04)
    known = made.dropna(subset="ward")
    assert (known["treated"] == (known["ward"] == "+icu")).mean() > 0.95
    costs = [rows.groupby("ward")["cost"].median().to_numpy() for rows in (made, real)]
    assert costs[0] == pytest.approx(costs[1], rel=0.2)


def test_pandas_own_types_come_back():
    random = np.random.default_rng(0)
    sizes = pd.CategoricalDtype(["small", "medium", "large"], ordered=True)
    real = pd.DataFrame(
        {
            "size": pd.Series(random.choice(["small", "large"], 40)).astype(sizes),
            "count": pd.array([None, 2, 3, 5] * 10, "Int64"),
            "on": pd.array([None, True] * 20, "boolean"),
            "at": pd.date_range("2020-03-28", periods=40, freq="h", tz="Europe/Oslo", unit="us"),
            "empty": np.nan,
        }
    )
    made = dgm_core.fit("gan", real, 0, steps=1).sample(200, 0, as_frame=True)
    assert made.dtypes.equals(real.dtypes) and made["empty"].isna().all()
    assert all(made[name].dropna().isin(real[name].dropna()).all() for name in real)


def test_encoding_matches_a_frames_columns_and_labels_by_name():
    real = patient_table(100)
    model = dgm_core.fit("vae", real, 0, steps=2, width=8)
    codes, last = model.encode(real), real["ward"] == "général"
    torch.testing.assert_close(model.encode(real[last].iloc[:, ::-1]), codes[last.to_list()])
    torch.testing.assert_close(model.encode(real[:1]), codes[:1])
    assert torch.equal(model.encode(load_data(real).values[:, 2:]), codes)
    assert torch.equal(
        model.decode(pd.DataFrame(codes)).nan_to_num(), model.decode(codes).nan_to_num()
    )
    with pytest.raises(InputError, match="'ward' had no 'morgue'"):
        model.encode(real.assign(ward="morgue"))
    with pytest.raises(InputError, match="missing"):
        model.encode(real.assign(age=np.nan))


def test_the_detection_score_runs_from_chance_to_one():
    torch.manual_seed(0)
    real, same = torch.randn(2, 300, 3)
    assert detection_auc(same, real) == pytest.approx(0.5, abs=0.08)
    assert detection_auc(same + 1, real) == pytest.approx(0.89, abs=0.06)  # Φ(√3/√2) at best


def test_the_classifier_prefers_digits_to_blends_of_them(monkeypatch):
    monkeypatch.setattr("dgm_core.suite.classifiers.SHIFT", 0)  # these are only 8 px
    monkeypatch.setattr("dgm_core.suite.classifiers.STEPS", 400)
    images, classes = map(torch.tensor, load_digits(return_X_y=True))
    images = images.view(-1, 1, 8, 8).float() / 8 - 1
    classifier, real, other = ImageClassifier(images[::2], classes[::2]), images[1::4], images[3::4]
    blends = (other + other.roll(1, 0)) / 2
    assert classifier.recognised(other) > 2 * classifier.recognised(blends)
    assert classifier.frechet(other, real) < classifier.frechet(blends, real) / 3
