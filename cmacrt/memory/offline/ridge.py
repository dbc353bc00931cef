"""The global linear fit that LWR, RBF and Cover refine."""

import numpy as np

from cmacrt.memory.offline.activation import Floats


def fit_ridge_regression(regressors: Floats, y: Floats) -> Floats:
    """Coefficients (1 + regressors, outputs), the constant first, for `regressors` of about unit size.

    Along a trajectory the regressors are nearly collinear, and ordinary least squares extrapolates poorly. The ridge is
    proportional to the unexplained fraction of the variance of `y`, and so vanishes for an exact fit.
    """
    centre, mean = regressors.mean(axis=0), y.mean(axis=0)
    left, singular, right = np.linalg.svd(regressors - centre, full_matrices=False)
    explained, total = left.T @ (y - mean), np.square(y - mean).sum() or 1.0
    orthogonal_residual = np.square(y - mean - left @ explained).sum()
    ridge = mean_eigenvalue = np.square(singular).mean() or 1.0
    for _ in range(30):
        unexplained = orthogonal_residual + np.square(explained * (ridge / (singular**2 + ridge))[:, None]).sum()
        ridge = mean_eigenvalue * max(0.1 * unexplained / total, 1e-20)
    slopes = right.T @ (explained * (singular / (singular**2 + ridge))[:, None])
    return np.vstack([mean - centre @ slopes, slopes])
