"""The layers of `realmlp`, each with its initialization and its learning rates. `realmlp_passes` computes them."""

from dataclasses import dataclass

import numpy as np

from foldwise.models.kernels.realmlp_passes import WAVE_SIZE

_MASK_LENGTH = 4_096
_BIAS_SAMPLE_SIZE = 5
_MEMBER_SCALE_STD = 0.5
# This bounds the initial weights of a layer whose inputs are nearly constant.
_MIN_INITIAL_STD = 0.1


@dataclass(frozen=True)
class UpdateRule:
    """How the optimizer treats one array of weights.

    Attributes:
        rate_factor: The multiplier of the learning rate.
        decay_factor: The multiplier of the product of the learning rate and the weight decay.
        can_precondition: Whether SOAP may train it, as a matrix with shape (outputs, inputs).
    """

    rate_factor: float
    decay_factor: float
    can_precondition: bool = False


_BIAS_RULE = UpdateRule(0.1, 0.0)
_SLOW_RULE = UpdateRule(0.1, 0.01)


class Dropout:
    """Draws dropout masks from `rng`, as slices of the random sequence `uniforms`, for up to `batch_size` rows."""

    def __init__(self, batch_size: int, rng: np.random.Generator) -> None:
        self._rng = rng
        self.uniforms = rng.permutation(np.linspace(0, 1, _MASK_LENGTH + batch_size, endpoint=False))

    def draw_offsets(self, unit_count: int) -> np.ndarray:
        """Return the start of a slice of `uniforms` for each of `unit_count` units."""
        return self._rng.bit_generator.random_raw(unit_count) % np.uint64(_MASK_LENGTH)


@dataclass
class Layer:
    """The float32 `weights` of one layer."""

    weights: list[np.ndarray]

    def get_update_rules(self) -> list[UpdateRule]:
        """Return a rule for each of `weights`."""
        raise NotImplementedError


@dataclass
class PeriodicLayer(Layer):
    """Appends three learned sums of cosines for each input in `columns`: the PBLD embedding."""

    columns: np.ndarray

    @classmethod
    def create_initialized(
        cls, columns: np.ndarray, wave_count: int, frequency_scale: float, rng: np.random.Generator
    ) -> "PeriodicLayer":
        """Return a layer with `wave_count` cosines per column, whose frequencies have the std `frequency_scale`."""
        waves = rng.uniform(-1, 1, (len(columns), wave_count, WAVE_SIZE))
        waves[..., 0] = rng.normal(0, frequency_scale, waves.shape[:2])
        waves[..., 1] *= np.pi
        waves[..., 2:] /= np.sqrt(wave_count)
        return cls([waves.astype(np.float32)], columns)

    def get_update_rules(self) -> list[UpdateRule]:
        return [_SLOW_RULE]


@dataclass
class ScaleLayer(Layer):
    """Multiplies each input by a learned scale. Each ensemble member has its own scales, as in TabM-mini."""

    rate_factor: float

    @classmethod
    def create_initialized(
        cls, input_size: int, member_count: int, rate_factor: float, rng: np.random.Generator
    ) -> "ScaleLayer":
        """Return a layer of `input_size` inputs. With several members, random scales make them differ."""
        scales = rng.normal(1, _MEMBER_SCALE_STD if member_count > 1 else 0, input_size * member_count)
        return cls([scales.astype(np.float32)], rate_factor)

    def get_update_rules(self) -> list[UpdateRule]:
        return [UpdateRule(self.rate_factor, self.rate_factor**2)]


class HiddenLayer(Layer):
    """A linear map, a learned mixture of Mish and the identity, and dropout."""

    @classmethod
    def create_initialized(cls, inputs: np.ndarray, unit_count: int, rng: np.random.Generator) -> "HiddenLayer":
        """Return `unit_count` units with unit variance on the sample `inputs`, whose zeros lie within that sample."""
        matrix = rng.standard_normal((unit_count, len(inputs)), np.float32) / np.float32(np.sqrt(len(inputs)))
        values = matrix @ inputs
        stds = np.maximum(values.std(1, keepdims=True), _MIN_INITIAL_STD)
        row_indices = rng.integers(0, values.shape[1], (unit_count, _BIAS_SAMPLE_SIZE))
        sampled = np.take_along_axis(values, row_indices, 1) / stds
        biases = -(sampled * rng.dirichlet(np.ones(_BIAS_SAMPLE_SIZE), unit_count)).sum(1)
        return cls([matrix / stds, biases.astype(np.float32), np.ones(unit_count, np.float32)])

    def get_update_rules(self) -> list[UpdateRule]:
        return [_create_matrix_rule(self.weights[0], can_precondition=True), _BIAS_RULE, _SLOW_RULE]


@dataclass
class OutputLayer(Layer):
    """A linear head for each of `member_count` members."""

    member_count: int

    @classmethod
    def create_initialized(cls, input_size: int, prior_scores: np.ndarray, member_count: int) -> "OutputLayer":
        """Return heads on `input_size` units that predict `prior_scores`."""
        biases = np.tile(prior_scores, member_count).astype(np.float32)
        return cls([np.zeros((len(biases), input_size), np.float32), biases], member_count)

    def get_update_rules(self) -> list[UpdateRule]:
        return [_create_matrix_rule(self.weights[0], can_precondition=False), _BIAS_RULE]


def _create_matrix_rule(matrix: np.ndarray, can_precondition: bool) -> UpdateRule:
    # Under Adam, the neural tangent parametrization only divides the learning rate by the root of the fan-in.
    return UpdateRule(matrix.shape[1] ** -0.5, 1.0, can_precondition)
