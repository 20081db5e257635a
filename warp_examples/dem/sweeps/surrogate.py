"""A smooth guess at a noisy result, from the runs so far: Gaussian process regression.

Points are in the unit cube. The kernel is Matérn's of order 5/2, with a length for each axis. Those lengths, the
signal's variance and the noise's are those under which the results are most likely.
"""

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.optimize import minimize
from scipy.spatial.distance import cdist

_LENGTHS, _SIGNAL, _NOISE = (0.15, 20.0), (0.1, 30.0), (1e-3, 1.5)  # The last two are in the results' own spread.
_MOST_POINTS = 600  # The cost grows as their cube, so of more, only the latest count.


class Surrogate:
    def __init__(self, points: np.ndarray, results: np.ndarray) -> None:
        self._points, results = points[-_MOST_POINTS:], results[-_MOST_POINTS:]
        self._mean, self._spread = results.mean(), results.std() or 1.0
        self._results = (results - self._mean) / self._spread
        bounds = np.log([_LENGTHS] * points.shape[1] + [_SIGNAL, _NOISE])
        starts = [np.log([length] * points.shape[1] + [1.5, noise]) for length, noise in ((0.5, 0.05), (2.0, 0.3))]
        fits = [minimize(self._unlikelihood, start, bounds=bounds) for start in starts]
        self._unlikelihood(min(fits, key=lambda fit: fit.fun).x)
        self.noise = float(self._noise * self._spread)
        """The standard deviation of one run."""

    def _covariance(self, points: np.ndarray) -> np.ndarray:
        apart = np.sqrt(5) * cdist(points / self._lengths, self._points / self._lengths)
        return np.asarray(self._signal**2 * (1 + apart + apart**2 / 3) * np.exp(-apart))

    def _unlikelihood(self, logarithms: np.ndarray) -> float:
        """Take these constants, and return minus the logarithm of the results' likelihood, less a constant."""
        self._lengths, (self._signal, self._noise) = np.exp(logarithms[:-2]), np.exp(logarithms[-2:])
        self._factor = cho_factor(self._covariance(self._points) + self._noise**2 * np.eye(len(self._points)))
        self._weights = cho_solve(self._factor, self._results)
        return float(self._results @ self._weights / 2 + np.log(np.diag(self._factor[0])).sum())

    def __call__(self, points: np.ndarray) -> np.ndarray:
        """Return the mean that many runs would have at each point."""
        return np.asarray(self._mean + self._spread * self._covariance(points) @ self._weights)

    def doubt(self, points: np.ndarray) -> np.ndarray:
        """Return the standard deviation of that guess."""
        shared = self._covariance(points)
        explained = (shared * cho_solve(self._factor, shared.T).T).sum(axis=1)
        return np.asarray(self._spread * np.sqrt(np.maximum(self._signal**2 - explained, 0)))
