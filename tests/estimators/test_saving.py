import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from core.brute import assert_meets_delta, draw_points
from variants.oracle import assert_survives_saving

import numax
from numax import NuMax

X = draw_points(30, 6)
# NuMax(0.3, trace_slack=0), fitted to FRAME. Never write it again: it stands for users' files.
VERSION_1 = Path(__file__).with_name("model-v1.npz")
FRAME = pd.DataFrame(
    np.arange(1, 13)[:, None] ** np.arange(1, 5) % 13 / [1, 2, 4, 8], None, [*"abcd"]
)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "options", [{"trace_slack": np.inf}, {"n_components": np.int64(3)}, {"metric": "cosine"}]
)
def test_a_model_survives_saving(options, dtype, tmp_path):
    assert_survives_saving(NuMax(**options).fit(X.astype(dtype)), X.astype(dtype), tmp_path)


def test_live_parameters_are_left_out(tmp_path):
    model = NuMax(callback=lambda _: None, random_state=np.random.default_rng(0)).fit(X)
    model.save(tmp_path / "model")
    loaded = numax.load(tmp_path / "model")
    assert (loaded.callback, loaded.random_state, loaded.history_) == (None, None, model.history_)


@pytest.mark.parametrize("prefixes", [range(2, 5, 2), np.array([2, 4]), {2: 0, 4: 0}.keys()])
def test_any_sequence_of_prefixes_is_saved(prefixes, tmp_path):
    NuMax(n_components=5, prefixes=prefixes).fit(X).save(tmp_path / "model")
    assert numax.load(tmp_path / "model").prefixes == [2, 4]


def test_a_file_sets_no_address_path_or_device(tmp_path):
    host_params = {"client": "unused", "checkpoint": str(tmp_path / "state"), "device": "cpu"}
    numax.load(VERSION_1).set_params(**host_params).save(tmp_path / "model.npz")
    with np.load(tmp_path / "model.npz") as file:
        arrays = dict(file)
    contents = json.loads(str(arrays["contents"]))
    assert not host_params.keys() & contents["params"].keys()
    contents["params"] |= host_params
    np.savez(tmp_path / "model.npz", **(arrays | {"contents": json.dumps(contents)}))
    model = numax.load(tmp_path / "model.npz")
    assert (model.client, model.checkpoint, model.device) == (None, None, None)


def test_a_version_1_file_opens_whole():
    model = numax.load(VERSION_1)
    assert (type(model), model.delta, model.trace_slack) == (NuMax, 0.3, 0)
    assert model.feature_names_in_.tolist() == [*"abcd"]
    assert model.status_ is numax.Status.CONVERGED
    assert model.trace_ == pytest.approx(np.square(model.components_).sum())
    assert 0 < model.gap_ <= 0.01
    assert model.gap_ == pytest.approx(1 - model.lower_bound_ / model.trace_)
    assert model.history_[-1].distortion == model.certificate_.delta
    assert len(model.support_pairs_) == model.history_[-1].n_support
    assert_meets_delta(model, FRAME)
    assert model.n_iter_ > 2 >= model.set_params(warm_start=True).fit(FRAME).n_iter_


def test_plain_numpy_reads_a_model():
    with np.load(VERSION_1, allow_pickle=False) as file:
        arrays = dict(file)
    assert arrays["format_version"] == 1
    assert json.loads(str(arrays["contents"]))["certificate"]["n_pairs"] == 66
    Y = (FRAME.to_numpy() - arrays["mean"]) @ arrays["components"].T
    np.testing.assert_allclose(Y, numax.load(VERSION_1).transform(FRAME))


def test_an_interrupted_save_keeps_the_old_file(tmp_path, monkeypatch):
    def interrupted(file, **arrays):
        file.write(b"half")
        raise KeyboardInterrupt

    target = tmp_path / "model.npz"
    target.write_bytes(b"old")
    monkeypatch.setattr(np, "savez", interrupted)
    with pytest.raises(KeyboardInterrupt):
        numax.load(VERSION_1).save(target)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


def test_a_truncated_file_is_refused(tmp_path):
    whole, file = VERSION_1.read_bytes(), tmp_path / "model.npz"
    for size in range(0, len(whole), 199):
        file.write_bytes(whole[:size])
        with pytest.raises(ValueError, match="damaged"):
            numax.load(file)


def test_a_flipped_byte_is_refused_or_harmless(tmp_path):
    whole, file, sound = VERSION_1.read_bytes(), tmp_path / "model.npz", numax.load(VERSION_1)
    # The archive's own records, at its end, are the part that no checksum covers.
    for index in [*range(0, len(whole), 23), *range(len(whole) - 200, len(whole))]:
        file.write_bytes(whole[:index] + bytes([whole[index] ^ 0x11]) + whole[index + 1 :])
        try:
            model = numax.load(file)
        except ValueError as error:
            assert "damaged" in str(error)
        else:
            assert model.certificate_ == sound.certificate_
            np.testing.assert_array_equal(model.components_, sound.components_)


@pytest.mark.parametrize(
    ("arrays", "contents", "message"),
    [
        ({"format_version": 3}, {}, "Upgrade numax"),
        ({"components": np.array([{}])}, {}, "damaged"),
        ({"components": np.full((2, 4), np.nan)}, {}, "NaN"),
        ({"components": np.ones((2, 4), int)}, {}, "damaged"),
        ({"mean": np.zeros(3)}, {}, "do not match"),
        ({"contents": "[]"}, {}, "not a"),
        ({}, {"kind": "checkpoint"}, "is not a model"),
        ({}, {"estimator": "solve"}, "does not have"),
        ({}, {"params": {"colour": 1}}, "damaged"),
        ({}, {"details": {}}, "damaged"),
        ({}, {"certificate": {}}, "damaged"),
    ],
)
def test_a_file_with_wrong_contents_is_refused(arrays, contents, message, tmp_path):
    with np.load(VERSION_1) as file:
        text = json.dumps(json.loads(str(file["contents"])) | contents)
        np.savez(tmp_path / "model.npz", **(dict(file) | {"contents": text} | arrays))
    with pytest.raises(ValueError, match=message):
        numax.load(tmp_path / "model.npz")
