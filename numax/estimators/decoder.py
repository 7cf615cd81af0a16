"""The linear decoder behind ``inverse_transform``."""

import numpy as np

from numax.core.arrays import Floats, iter_row_blocks, to_host
from numax.data.basis import PrincipalBasis
from numax.data.linear_map import LinearMap


def compute_decoder(basis: PrincipalBasis, linear_map: LinearMap) -> Floats:
    """Return D such that ``Y @ D + mean`` is nearest to the training points, in least squares."""
    points, factor = basis.points, basis.to_basis(linear_map.components.astype(np.float64))
    if not linear_map.normalize:  # The basis has already diagonalised the points' covariance.
        spread = np.sqrt(basis.variances)[:, None]
        return basis.to_feature_space(spread * np.linalg.pinv(spread * factor).T)
    gram, cross = np.zeros((factor.shape[1],) * 2), np.zeros(factor.shape)
    backend, columns = basis.backend, basis.backend.to_device(factor, np.float32)
    for block in iter_row_blocks(len(points), basis.n_dims, backend.block_elements):
        rows = basis.get_coordinates(np.arange(block.start, block.stop), backend=backend)
        images = points.metric.normalize_outputs(rows @ columns)[0]
        gram += to_host(images.T @ images)
        cross += to_host(rows.T @ images)
    return basis.to_feature_space(cross @ np.linalg.pinv(gram, 1e-6, hermitian=True))
