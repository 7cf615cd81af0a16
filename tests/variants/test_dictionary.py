import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

import numax
from numax import NuMaxDictionary, Status
from numax.sensing import basis_pursuit

ATOMS = np.random.default_rng(0).standard_normal((18, 12)) * 0.85 ** np.arange(12)


def normalize_rows(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def assert_certified(model, atoms):
    images = model.transform(normalize_rows(atoms))
    cosines = (normalize_rows(images) @ normalize_rows(images).T)[np.triu_indices(len(atoms), 1)]
    certificate = model.certificate_
    assert certificate.delta == pytest.approx(np.abs(cosines).max(), abs=1e-12)
    assert 1 - certificate.lower == pytest.approx(cosines.max(), abs=1e-12)
    assert (certificate.n_pairs, certificate.scope) == (len(cosines), "atoms")
    assert model.delta_bound_ <= certificate.delta + 1e-12
    np.testing.assert_allclose(model.atom_gains_, np.square(images).sum(axis=1))


def by_cvxpy(coherence):
    P = cp.Variable((12, 12), PSD=True)
    gram = normalize_rows(ATOMS) @ P @ normalize_rows(ATOMS).T
    worst = cp.max(cp.abs(cp.upper_tri(gram)))
    goal, limits = (worst, []) if coherence is None else (cp.trace(P), [worst <= coherence])
    return cp.Problem(cp.Minimize(goal), [cp.diag(gram) == 1, *limits]).solve(cp.SCS, eps=1e-7)


@pytest.mark.parametrize("coherence", [0.45, 0.6])
def test_the_trace_agrees_with_cvxpy(coherence):
    model = NuMaxDictionary(coherence, trace_slack=0).fit(ATOMS)
    assert_certified(model, ATOMS)
    optimum = by_cvxpy(coherence)
    assert model.certificate_.delta <= coherence
    assert model.lower_bound_ <= optimum * (1 + 1e-6)
    assert model.trace_ == pytest.approx(optimum, rel=0.012)
    np.testing.assert_allclose(model.atom_gains_, 1, atol=0.01)


def test_trace_is_spent_on_dropping_components():
    model = NuMaxDictionary(0.5).fit(ATOMS)
    assert_certified(model, ATOMS)
    assert model.certificate_.delta <= 0.5
    assert model.n_components_ < NuMaxDictionary(0.5, trace_slack=0).fit(ATOMS).n_components_


def test_it_finds_the_icosahedron():
    model = NuMaxDictionary(n_components=3).fit(np.eye(6))
    assert model.delta_bound_ == pytest.approx(5**-0.5)
    assert model.certificate_.delta == pytest.approx(5**-0.5, rel=0.015)


def test_an_impossible_coherence_ends_at_the_least_there_is():
    with pytest.warns(ConvergenceWarning, match="No matrix was found that meets delta=0.05"):
        model = NuMaxDictionary(0.05).fit(ATOMS)
    assert model.status_ is Status.INFEASIBLE
    assert_certified(model, ATOMS)
    assert model.certificate_.delta <= 1.05 * by_cvxpy(None)


@pytest.mark.parametrize("factor", [1, -3])
def test_parallel_atoms_are_infeasible_and_not_skipped(factor):
    with pytest.warns(ConvergenceWarning, match="No matrix was found"):
        model = NuMaxDictionary(0.5).fit(np.vstack([ATOMS, factor * ATOMS[4]]))
    assert model.certificate_.delta == pytest.approx(1)
    assert (4, 18) in (model.certificate_.lower_pair, model.certificate_.upper_pair)


@pytest.mark.parametrize("index", [0, 5, 18])
def test_a_repeated_atom_is_certified_at_coherence_one(index):
    atoms = np.insert(ATOMS, index, ATOMS[4], axis=0)
    assert_certified(NuMaxDictionary(n_components=8).fit(atoms), atoms)


def test_sparse_signals_are_recovered_more_often_than_from_a_gaussian_matrix():
    rng = np.random.default_rng(0)
    atoms = normalize_rows(rng.standard_normal((48, 32)) * 0.93 ** np.arange(32))
    codes = rng.permuted(rng.standard_normal((300, 48)) * (np.arange(48) < 4), axis=1)

    def recovered(matrix):
        found = basis_pursuit(matrix, codes @ atoms @ matrix.T, atoms).coefficients
        return np.mean(np.abs(found - codes).max(axis=1) < 1e-4)

    model = NuMaxDictionary(n_components=14).fit(atoms)
    assert_certified(model, atoms)
    gaussians = [recovered(rng.standard_normal((14, 32))) for _ in range(3)]
    assert recovered(model.components_) > max(gaussians)


def test_lengths_and_storage_of_atoms_do_not_matter():
    lengths = 10.0 ** np.linspace(-9, 9, 18)[:, None]
    model = NuMaxDictionary(0.5, trace_slack=0).fit(sparse.csr_array(ATOMS * lengths))
    assert_certified(model, ATOMS)
    assert model.trace_ == pytest.approx(by_cvxpy(0.5), rel=0.012)


def test_save_and_load(tmp_path):
    model = NuMaxDictionary(0.5, trace_slack=0).fit(ATOMS)
    model.save(tmp_path / "model.npz")
    loaded = numax.load(tmp_path / "model.npz")
    assert_certified(loaded, ATOMS)
    assert str(loaded.certificate_).startswith("coherence 0.")
    assert loaded.support_pairs_.max() < len(ATOMS)
    np.testing.assert_allclose(loaded.transform(np.eye(12)), model.components_.T, atol=1e-12)
    assert loaded.set_params(warm_start=True).fit(ATOMS).n_iter_ < model.n_iter_
    assert_certified(loaded.fit(ATOMS[:15]), ATOMS[:15])


@pytest.mark.parametrize(
    ("settings", "atoms", "message"),
    [
        ({}, np.vstack([ATOMS, np.zeros(12)]), "Atom 18 is all zeros"),
        ({}, ATOMS[:1], "1 sample"),
        ({}, np.ones((20_000, 2)), "20,000 atoms"),
        ({"delta": 1}, ATOMS, "strictly between 0 and 1"),
        ({"trace_slack": -1}, ATOMS, "trace_slack"),
        ({"n_components": 13}, ATOMS, "n_features=12"),
    ],
)
def test_bad_requests(settings, atoms, message):
    with pytest.raises(ValueError, match=message):
        NuMaxDictionary(**settings).fit(atoms)
