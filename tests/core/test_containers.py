import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from ml_dtypes import bfloat16
from scipy import sparse

from numax.data.containers import as_array
from numax.data.validation import as_matrix

X = np.arange(12, dtype=np.float32).reshape(4, 3) / 4
Z = X + 1j * X[::-1]
ODD = 2**60 + 1
FIXED = pa.FixedSizeListArray.from_arrays(X.ravel(), 3)


@pytest.mark.parametrize(
    "plain",
    [
        X,
        X.astype(bfloat16),
        sparse.coo_array(X),
        pd.DataFrame(X, columns=list("abc")),
        pl.DataFrame({"a": [1, 2], "b": [0.5, 1.5]}),
        pd.DataFrame({"a": [ODD, 2], "b": np.int32([1, 2])}),
        pa.table({"a": [ODD, 2], "b": [1, 2]}),
    ],
)
def test_plain_inputs_are_untouched(plain):
    assert as_array(plain) is plain


@pytest.mark.parametrize(
    "column",
    [
        list(X),
        pd.Series(list(X), index=[7, 5, 3, 1]),
        pd.DataFrame({"embedding": list(X)}),
        pd.Series(list(X), dtype=pd.ArrowDtype(pa.list_(pa.float32()))),
        pl.Series(list(X), dtype=pl.List(pl.Float32)),
        pl.Series(X),
        pl.DataFrame({"embedding": X}),
        pa.chunked_array([list(X[:1]), list(X[1:])]),
        FIXED,
        pa.FixedShapeTensorArray.from_numpy_ndarray(X),
        pa.table({"embedding": FIXED}),
        np.ma.masked_invalid(X),
    ],
)
def test_a_column_of_vectors_is_stacked_in_its_own_precision(column):
    np.testing.assert_array_equal(as_matrix(column), X, strict=True)


def test_torch_tensors():
    torch = pytest.importorskip("torch")
    tensor = torch.tensor(X, requires_grad=True)
    np.testing.assert_array_equal(as_matrix(tensor), X, strict=True)
    np.testing.assert_array_equal(as_matrix(list(tensor)), X, strict=True)
    np.testing.assert_array_equal(as_matrix(tensor.to_sparse()).toarray(), X)
    np.testing.assert_array_equal(as_matrix(torch.tensor(Z).conj()), Z.conj().view(np.float32))
    short = as_matrix(tensor.bfloat16().T)
    assert short.dtype == bfloat16
    np.testing.assert_array_equal(short.astype(np.float32), X.T)


@pytest.mark.parametrize(
    "hold", [np.array, np.asfortranarray, np.ndarray.tolist, pd.DataFrame, sparse.csc_array]
)
def test_complex_features_are_interleaved(hold):
    real = as_matrix(hold(Z))
    real = real.toarray() if sparse.issparse(real) else real
    np.testing.assert_array_equal(real[:, ::2] + 1j * real[:, 1::2], Z)


def test_a_complex_array_is_not_copied():
    assert np.shares_memory(as_array(Z), Z)


@pytest.mark.parametrize("hold", [list, lambda rows: np.array(rows, object)])
def test_python_integers_stay_exact(hold):
    assert as_matrix(hold([[ODD, 1], [2, 3]])).tolist() == [[ODD, 1], [2, 3]]
    assert as_matrix(hold([[2**70, 0.5], [2, 3]])).tolist() == [[2**70, 0.5], [2, 3]]


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (np.ma.masked_equal(X, 1.75), "masked cell in row 2"),
        (list(np.ma.masked_equal(X, 1.75)), "Row 2 of X has a masked cell"),
        ([[1, 2], [0.5, ODD]], "Column 1 of X holds 1152921504606846977 in row 1"),
        ([[1, 2**63 + 1], [-1, -2]], "Column 1 .* row 0"),
        (np.array([[1, 2], [2**70 + 1, 3]], object), "Column 0 .* row 1"),
        ([[1, 2], [10**400, 3]], "Column 0 .* row 1"),
        (pd.DataFrame({"a": [0.5, 1], "t": [1, ODD]}), "Column 't' .* row 1"),
        (pd.DataFrame({"t": [1, ODD]}, dtype="Int64"), "Column 't' .* row 1"),
        (pd.DataFrame({"a": [-1, 1], "t": np.uint64([1, ODD])}), "Column 't' .* row 1"),
        (pl.DataFrame({"a": [0.5, 1], "t": [1, ODD]}), "Column 't' .* row 1"),
        (pd.Series([[1, 2], [3]]), "Row 1 of X has 1 values, and row 0 has 2"),
        (pa.array([[1, 2], None]), "Row 1 of X has no values"),
        (pl.Series([[1.0, 2.0], [3.0, None]]), "NaN in row 1"),
        (pd.DataFrame({"id": [1, 2], "v": [[1, 2], [3, 4]]}), "Column 'v' .* alone"),
    ],
)
def test_errors_name_the_row_or_column(bad, message):
    with pytest.raises(ValueError, match=message):
        as_matrix(bad)
