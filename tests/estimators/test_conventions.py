import pytest
from core.brute import draw_points
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import estimator_checks
from variants.oracle import get_expected_failed_checks

from numax import GaussianEmbedding, NuMax, NuMaxClass, PCAEmbedding


@estimator_checks.parametrize_with_checks(
    [NuMax(0.4)], expected_failed_checks=get_expected_failed_checks
)
@pytest.mark.filterwarnings("ignore:No matrix was found")  # Some checks set n_components=1.
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "check",
    [
        "check_dataframe_column_names_consistency",
        "check_get_feature_names_out_error",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
        "check_set_output_transform",
        "check_set_output_transform_pandas",
        "check_set_output_transform_polars",
        "check_global_output_transform_pandas",
        "check_global_set_output_transform_polars",
    ],
)
@pytest.mark.parametrize(
    "estimator",
    [NuMax(0.4), NuMaxClass(0.4), PCAEmbedding(0.4), GaussianEmbedding(n_components=2)],
    ids=repr,
)
@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
def test_feature_names_and_output_containers(estimator, check):
    getattr(estimator_checks, check)(type(estimator).__name__, estimator)


@pytest.mark.parametrize("kind", [NuMax, PCAEmbedding])
def test_a_warning_names_the_callers_file(kind):
    with pytest.warns(ConvergenceWarning) as caught:
        kind(0.1, 2).fit(draw_points(30))
    assert {each.filename for each in caught} == {__file__}
