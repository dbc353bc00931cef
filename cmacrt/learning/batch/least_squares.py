"""Bayesian linear regression on a log, with prior variances from the evidence (MacKay, 1992)."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve, cholesky
from scipy.linalg.lapack import dtrtri

from cmacrt.learning.batch.correlation import Indices
from cmacrt.learning.inputs import Array

MAX_VALIDATION_ROWS = 4000
_CHUNK_ROWS = 2048
_EVIDENCE_DAMPING = 0.02  # the number of well-determined parameters that moves a variance halfway


class Residuals(NamedTuple):
    """The torque that a linear layer leaves for the tiles."""

    values: Array  # (rows, joints)
    validation_rows: Indices
    by_fold: Array  # (folds, validation rows, joints): of the fit that excludes each time fold


def split_chunks(rows: Indices) -> Iterator[Indices]:
    return (rows[start : start + _CHUNK_ROWS] for start in range(0, len(rows), _CHUNK_ROWS))


def split_equations(equations: Array) -> tuple[Array, Array]:
    """Return AᵀA and AᵀY, from the normal equations [AᵀA, AᵀY]."""
    return equations[:, : len(equations)], equations[:, len(equations) :]


def solve_posterior(gram: Array, projections: Array, variances: Array) -> tuple[Array, Array]:
    """Solve A w = y for noise of variance 1 and the prior w ~ N(0, diag(variances)), given AᵀA and Aᵀy.

    Returns the posterior mean, and the lower Cholesky factor of the information matrix of w / sqrt(variances).
    """
    scales = np.sqrt(variances)
    information = gram * scales
    information *= scales[:, None]
    np.fill_diagonal(information, information.diagonal() * (1 + 1e-11) + 1)  # positive definite despite rounding
    root = cholesky(information.T, lower=True, overwrite_a=True, check_finite=False)
    return scales * cho_solve((root, True), (scales * projections.T).T, check_finite=False).T, root


def invert_root(root: Array) -> Array:
    """Return R, where RᵀR is the covariance for this Cholesky factor of an information matrix. Overwrites `root`."""
    return dtrtri(root, lower=True, overwrite_c=True)[0]


def update_prior_variances(gram: Array, projections: Array, variances: Array, groups: Indices) -> Array:
    """Take one fixed-point step towards the maximum of the evidence. The variances of a group share one factor."""
    weights, root = solve_posterior(gram, projections, variances)
    inverse = invert_root(root)
    determination = 1 - np.einsum("ij,ij->j", inverse, inverse)  # 0 if the prior decides a weight, 1 if the data do
    squares = weights**2 / np.maximum(variances, 1e-300)
    totals = [np.bincount(groups, values) + _EVIDENCE_DAMPING for values in (squares, determination)]
    return variances * (totals[0] / totals[1])[groups]
