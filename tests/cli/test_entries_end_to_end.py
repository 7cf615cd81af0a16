import numpy as np

import numax


def test_signs_are_fitted_exported_and_verified(run):
    run("fit data.npy -o m.npz --method budget --entries signs --size 12")
    model = numax.load("m.npz")
    run("export m.npz -o codes.npy")
    codes = np.load("codes.npy")
    assert codes.dtype == np.int8 and np.isin(codes, [-1, 1]).all()
    np.testing.assert_array_equal(model.gain_ * codes, model.components_)

    delta = model.certificate_.delta
    for source in ("m.npz", "m.npz --quantize signs", "codes.npy"):
        assert "Passed" in run(f"verify {source} data.npy --delta {delta * 1.001}").out
    assert "Failed" in run(f"verify m.npz data.npy --delta {delta * 0.99}", 3).out
