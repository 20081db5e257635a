"""An orbiting camera that keeps the particles in the picture until the user takes over."""

import math
from itertools import product

import numpy as np

_HALF_ANGLE = math.radians(15)


class Camera:
    def __init__(self, axes: np.ndarray, elevation: float) -> None:
        self.axes = axes
        self.azimuth, self.elevation = math.radians(-62), math.radians(elevation)
        self.target, self.zoom = np.zeros(3), 1.0
        self.following = True
        self.size = 0.0
        """The radius of what is framed [m]."""
        self._fit = 0.0

    @property
    def distance(self) -> float:
        return self._fit * self.zoom

    @property
    def rotation(self) -> np.ndarray:
        """The matrix whose rows are right, up and back, in world space."""
        level = math.cos(self.elevation)
        back = np.array([level * math.cos(self.azimuth), level * math.sin(self.azimuth), math.sin(self.elevation)])
        right = np.array([-math.sin(self.azimuth), math.cos(self.azimuth), 0.0])
        return np.array([right, np.cross(back, right), back]) @ self.axes

    @property
    def eye(self) -> np.ndarray:
        return self.target + self.distance * self.rotation[2]

    @property
    def view(self) -> np.ndarray:
        matrix, rotation = np.eye(4), self.rotation
        matrix[:3] = np.column_stack([rotation, -rotation @ self.eye])
        return matrix

    @property
    def clip(self) -> tuple[float, float]:
        return 0.02 * self.distance, 4 * self.distance + 30 * self.size

    @staticmethod
    def focal(aspect: float) -> tuple[float, float]:
        return 1 / math.tan(_HALF_ANGLE) / aspect, 1 / math.tan(_HALF_ANGLE)

    def follow(self, box: np.ndarray, aspect: float) -> None:
        """Move towards framing the box: quickly when it grows, and slowly when it shrinks."""
        if not self.following:
            return
        centre = box.mean(axis=0)
        self.target = centre if not self._fit else self.target + 0.35 * (centre - self.target)
        corners = (np.array(list(product(*box.T))) - self.target) @ self.rotation.T
        needed = float((1.04 * (np.abs(corners[:, :2]) * self.focal(aspect)).max(axis=1) + corners[:, 2]).max())
        self._fit += (needed - self._fit) * (1.0 if not self._fit else 0.4 if needed > self._fit else 0.05)
        self.size = 0.3 * self._fit

    def reframe(self) -> None:
        self.following, self.zoom, self._fit = True, 1.0, 0.0

    def orbit(self, right: float, up: float) -> None:
        """Turn about the target by these angles [rad]."""
        self.azimuth -= right
        self.elevation = min(1.55, max(-1.55, self.elevation - up))

    def pan(self, right: float, up: float) -> None:
        """Move the target by these fractions of the picture's height."""
        self.following = False
        self.target = self.target - 2 * math.tan(_HALF_ANGLE) * self.distance * ((right, up) @ self.rotation[:2])

    def dolly(self, clicks: float) -> None:
        self.zoom = min(100.0, max(1e-4, self.zoom * 0.88**clicks))
