"""Monotone transforms from a continuous column to the latent scale of its regression."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
from scipy.special import expit, logit

from compatimpute._typing import Array


@dataclass(frozen=True)
class Transform:
    """The identity transform. The latent scale is the transformed value, standardised."""

    mean: float = 0.0
    sd: float = 1.0

    name: ClassVar[str] = "identity"

    @property
    def domain(self) -> tuple[float, float]:
        return -np.inf, np.inf

    def transform(self, x: Array) -> Array:
        return x

    def inverse_transform(self, transformed: Array) -> Array:
        return transformed

    def compute_log_jacobian(self, x: Array) -> Array:
        """Return the log of the derivative of `transform`."""
        return np.zeros_like(x)

    def to_latent(self, x: Array) -> Array:
        return (self.transform(x) - self.mean) / self.sd

    def from_latent(self, u: Array) -> Array:
        return self.inverse_transform(self.mean + self.sd * u)

    def transform_bounds(self, bounds: tuple[float, float]) -> tuple[float, float]:
        """Return `bounds` on the latent scale."""
        with np.errstate(divide="ignore"):
            low, high = self.to_latent(np.clip(bounds, *self.domain))
        return low, high

    def fit(self, x: Array) -> Self:
        """Return a copy that standardises the transformed `x`."""
        transformed = self.transform(x)
        return replace(self, mean=float(transformed.mean()), sd=float(transformed.std()) or 1.0)


@dataclass(frozen=True)
class LogTransform(Transform):
    """For positive columns with multiplicative errors."""

    name = "log"

    @property
    def domain(self) -> tuple[float, float]:
        return 0.0, np.inf

    def transform(self, x: Array) -> Array:
        return np.log(x)

    def inverse_transform(self, transformed: Array) -> Array:
        return np.exp(transformed)

    def compute_log_jacobian(self, x: Array) -> Array:
        return -np.log(x)


@dataclass(frozen=True)
class LogitTransform(Transform):
    """For proportions and other columns with two finite bounds."""

    low: float = 0.0
    high: float = 1.0

    name = "logit"

    @property
    def domain(self) -> tuple[float, float]:
        return self.low, self.high

    def transform(self, x: Array) -> Array:
        return logit((x - self.low) / (self.high - self.low))

    def inverse_transform(self, transformed: Array) -> Array:
        return self.low + (self.high - self.low) * expit(transformed)

    def compute_log_jacobian(self, x: Array) -> Array:
        return np.log(self.high - self.low) - np.log(x - self.low) - np.log(self.high - x)


@dataclass(frozen=True)
class AsinhTransform(Transform):
    """Linear near `pivot` and logarithmic far from it: for unbounded skewed columns."""

    pivot: float = 0.0
    width: float = 1.0

    name = "asinh"

    def transform(self, x: Array) -> Array:
        return np.arcsinh((x - self.pivot) / self.width)

    def inverse_transform(self, transformed: Array) -> Array:
        return self.pivot + self.width * np.sinh(transformed)

    def compute_log_jacobian(self, x: Array) -> Array:
        return -np.log(np.hypot(x - self.pivot, self.width))


def get_transform(name: str | None) -> Transform:
    """Return the log or identity transform, the two under which a formula can be affine."""
    return LogTransform() if name == LogTransform.name else Transform()
