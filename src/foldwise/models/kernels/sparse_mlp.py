"""A ReLU network on hashed rows, trained by AdaGrad with one accumulator for each slot and for each later unit."""

import numpy as np

from foldwise.models.kernels.rows import compute_log_loss_gradient, load_row
from foldwise.utils.jit import compile_fastmath_kernel

_ADAGRAD_EPSILON = 0.1


@compile_fastmath_kernel
def run_sparse_mlp(
    table: np.ndarray,
    layers: np.ndarray,
    layer_sizes: np.ndarray,
    learning_rate: float,
    l2: float,
    labels: np.ndarray,
    row_weights: np.ndarray,
    slots: np.ndarray,
    tail_starts: np.ndarray,
    tail_slots: np.ndarray,
    tail_values: np.ndarray,
    max_row_length: int,
) -> np.ndarray:
    """Return the logit of each row of the chunk (see `rows`), training on the row after predicting it.

    Args:
        table: For each slot, its weights into the first hidden layer, and last its accumulator. The last row is that
            layer's biases.
        layers: For each later layer and unit, its weights, and last its bias and its accumulator.
        layer_sizes: The number of units in each hidden layer and in the output layer.
        learning_rate: AdaGrad's learning rate.
        l2: The L2 penalty on `table`.
        labels: 0 or 1 for each row, or an empty array to predict without training.
        row_weights: The sample weight of each row.
    """
    logits = np.empty(slots.shape[1], np.float32)
    row_slots, row_values = np.empty(max_row_length + 1, np.uintp), np.empty(max_row_length + 1, np.float32)
    width, depth = table.shape[1], len(layers)
    outputs = np.zeros((depth + 1, max(width, layers.shape[2])), np.float32)
    gradients = np.zeros_like(outputs)
    zero, epsilon = np.float32(0), np.float32(_ADAGRAD_EPSILON)
    for row in range(len(logits)):
        row_length = load_row(row, table, slots, tail_starts, tail_slots, tail_values, row_slots, row_values) + 1
        row_slots[row_length - 1], row_values[row_length - 1] = len(table) - 1, 1
        # Full table rows are summed, since they fill SIMD vectors. Elements past the first layer's size are unused.
        for unit in range(width):
            outputs[0, unit] = 0
        for j in range(row_length):
            slot, value = row_slots[j], row_values[j]
            for unit in range(width):
                outputs[0, unit] += table[slot, unit] * value
        for layer in range(depth):
            for unit in range(layer_sizes[layer + 1]):
                total = layers[layer, unit, -2]
                for source in range(layer_sizes[layer]):
                    total += layers[layer, unit, source] * max(outputs[layer, source], zero)
                outputs[layer + 1, unit] = total
        logits[row] = outputs[depth, 0]
        if not len(labels):
            continue

        gradients[depth, 0] = compute_log_loss_gradient(logits[row], labels[row]) * row_weights[row]
        for layer in range(depth - 1, -1, -1):
            squared_norm = np.float32(1)
            for source in range(layer_sizes[layer]):
                gradients[layer, source] = 0
                squared_norm += max(outputs[layer, source], zero) ** 2
            for unit in range(layer_sizes[layer + 1]):
                gradient = gradients[layer + 1, unit]
                if gradient == 0:
                    continue
                layers[layer, unit, -1] += gradient * gradient * squared_norm
                step = learning_rate * gradient / np.sqrt(layers[layer, unit, -1] + epsilon)
                layers[layer, unit, -2] -= step
                for source in range(layer_sizes[layer]):
                    gradients[layer, source] += gradient * layers[layer, unit, source] * (outputs[layer, source] > 0)
                    layers[layer, unit, source] -= step * max(outputs[layer, source], zero)
        squared_norm = np.float32(1e-20)
        for unit in range(width):
            squared_norm += gradients[0, unit] * gradients[0, unit]
        for j in range(row_length):
            slot, value = row_slots[j], row_values[j]
            accumulator = table[slot, -1] + squared_norm * value * value
            step = learning_rate / np.sqrt(accumulator + epsilon)
            decay, scaled_step = np.float32(1) - step * l2, step * value
            for unit in range(width):
                table[slot, unit] = decay * table[slot, unit] - scaled_step * gradients[0, unit]
            table[slot, -1] = accumulator
    return logits
