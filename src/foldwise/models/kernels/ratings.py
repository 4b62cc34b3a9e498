"""Collaborative filtering: biases, matrix factorization and neighborhood models.

Ratings are grouped by entity, which is the user or the item. The other one is the counterpart. A grouping is a CSR
matrix (starts, counterparts, ratings): the entries from `starts[x]` to `starts[x + 1]` belong to entity x.
"""

import numpy as np

from foldwise.utils.jit import compile_fastmath_kernel, compile_inline, compile_kernel

COSINE, PEARSON, JACCARD, MSD = range(4)
# The columns of `sums`: sums over the counterparts that two entities share, whose ratings of them are a and b.
_SUM_COLUMN_COUNT = 6
_COUNT, _SUM_A, _SUM_B, _SUM_AB, _SUM_AA, _SUM_BB = range(_SUM_COLUMN_COUNT)


@compile_kernel
def group_ratings(entities: np.ndarray, entity_count: int, counterparts: np.ndarray, ratings: np.ndarray) -> tuple:
    """Group `counterparts` and `ratings` by `entities`, which are codes below `entity_count`, with a counting sort."""
    starts = np.zeros(entity_count + 1, np.int64)
    for entity in entities:
        starts[entity + 1] += 1
    starts = np.cumsum(starts)
    cursors = starts[:-1].copy()
    sorted_counterparts, sorted_ratings = np.empty_like(counterparts), np.empty_like(ratings)
    for row, entity in enumerate(entities):
        sorted_counterparts[cursors[entity]], sorted_ratings[cursors[entity]] = counterparts[row], ratings[row]
        cursors[entity] += 1
    return starts, sorted_counterparts, sorted_ratings


@compile_fastmath_kernel
def refit_biases(
    grouping: tuple, global_mean: float, counterpart_biases: np.ndarray, l2: float, biases: np.ndarray
) -> None:
    """Set `biases` to each entity's mean in `grouping`, less `global_mean` and `counterpart_biases`, shrunk by `l2`."""
    starts, counterparts, ratings = grouping
    for entity in range(len(biases)):
        total = 0.0
        for entry in range(starts[entity], starts[entity + 1]):
            total += ratings[np.uintp(entry)] - global_mean - counterpart_biases[counterparts[np.uintp(entry)]]
        biases[entity] = total / max(starts[entity + 1] - starts[entity] + l2, 1e-9)


@compile_fastmath_kernel
def run_sgd_epoch(
    by_user: tuple, user_order: np.ndarray, weights: tuple, learning_rate: np.float32, l2: np.float32
) -> None:
    """Run one epoch of stochastic gradient descent for biased matrix factorization or SVD++ (Koren, 2008).

    In SVD++ each step changes all of a user's implicit vectors equally, so only their sum is updated for each rating,
    and the vectors are updated once for each user.

    Args:
        by_user: The centered ratings, grouped by user.
        user_order: The order in which users are visited.
        weights: The user and item biases, the user and item factors, and the items' implicit factors, which are empty
            except in SVD++. All are updated in place.
        learning_rate: The step size.
        l2: The L2 penalty.
    """
    starts, items, ratings = by_user
    user_biases, item_biases, user_factors, item_factors, implicit_factors = weights
    factor_count, decay = user_factors.shape[1], np.float32(1) - learning_rate * l2
    implicit_sum, initial_sum, item_step = np.zeros((3, factor_count if len(implicit_factors) else 0), np.float32)
    for user in user_order:
        user_vector = user_factors[user]
        rated_items, user_ratings = items[starts[user] : starts[user + 1]], ratings[starts[user] : starts[user + 1]]
        scale = np.float32(1 / np.sqrt(max(len(rated_items), 1)))
        if len(implicit_factors):
            initial_sum[:] = 0
            for item in rated_items:
                for factor in range(factor_count):
                    initial_sum[factor] += scale * implicit_factors[item, factor]
            implicit_sum[:] = initial_sum
        for index, item in enumerate(rated_items):
            item_vector, estimate = item_factors[item], user_biases[user] + item_biases[item]
            for factor in range(factor_count):
                estimate += item_vector[factor] * user_vector[factor]
            for factor in range(len(implicit_sum)):
                estimate += item_vector[factor] * implicit_sum[factor]
            step = learning_rate * (user_ratings[index] - estimate)
            user_biases[user] = decay * user_biases[user] + step
            item_biases[item] = decay * item_biases[item] + step
            for factor in range(len(implicit_sum)):
                implicit_step = step * implicit_sum[factor]
                new_sum = decay * implicit_sum[factor] + step * item_vector[factor]
                item_step[factor], implicit_sum[factor] = implicit_step, new_sum
            for factor in range(factor_count):
                user_value, item_value = user_vector[factor], item_vector[factor]
                user_vector[factor] = decay * user_value + step * item_value
                item_vector[factor] = decay * item_value + step * user_value
            for factor in range(len(implicit_sum)):
                item_vector[factor] += item_step[factor]
        if len(implicit_factors):
            total_decay = decay ** np.float32(len(rated_items))
            for item in rated_items:
                for factor in range(factor_count):
                    delta = implicit_sum[factor] - total_decay * initial_sum[factor]
                    implicit_factors[item, factor] = total_decay * implicit_factors[item, factor] + scale * delta


@compile_fastmath_kernel
def apply_multiplicative_update(
    grouping: tuple, factors: np.ndarray, counterpart_factors: np.ndarray, l2: np.float32
) -> np.ndarray:
    """Return the entities' `factors` after one multiplicative update of non-negative factorization (Luo et al., 2014).

    The update fits the ratings in `grouping` with penalty `l2`, and holds `counterpart_factors` fixed.
    """
    starts, counterparts, ratings = grouping
    new_factors, numerators, denominators = np.empty_like(factors), np.empty_like(factors[0]), np.empty_like(factors[0])
    for entity in range(len(factors)):
        vector = factors[entity]
        for factor in range(len(vector)):
            penalty = np.float32(starts[entity + 1] - starts[entity]) * l2 * vector[factor]
            numerators[factor], denominators[factor] = 0, penalty
        for entry in range(starts[entity], starts[entity + 1]):
            counterpart_vector = counterpart_factors[counterparts[np.uintp(entry)]]
            estimate, rating = np.float32(0), ratings[np.uintp(entry)]
            for factor in range(len(vector)):
                estimate += vector[factor] * counterpart_vector[factor]
            for factor in range(len(vector)):
                numerators[factor] += counterpart_vector[factor] * rating
                denominators[factor] += counterpart_vector[factor] * estimate
        for factor in range(len(vector)):
            new_value = vector[factor] * numerators[factor] / max(denominators[factor], np.float32(1e-20))
            # The lower bound keeps a vanishing factor out of the denormal numbers, which are slow.
            new_factors[entity, factor] = max(new_value, np.float32(1e-9))
    return new_factors


@compile_fastmath_kernel
def compute_dot_products(
    user_factors: np.ndarray, item_factors: np.ndarray, users: np.ndarray, items: np.ndarray
) -> np.ndarray:
    """Return the dot product of `user_factors[user]` and `item_factors[item]` for each pair in `users` and `items`."""
    products = np.empty(len(users))
    for row in range(len(users)):
        total = np.float32(0)
        for factor in range(user_factors.shape[1]):
            total += user_factors[users[row], factor] * item_factors[items[row], factor]
        products[row] = total
    return products


@compile_inline
def _allocate_similarity_sums(by_entity: tuple) -> np.ndarray:
    """Return a zeroed `sums` array, with one row for each entity."""
    return np.zeros((len(by_entity[0]) - 1, _SUM_COLUMN_COUNT), np.float32)


@compile_fastmath_kernel
def _accumulate_similarity_sums(entity: int, by_entity: tuple, by_counterpart: tuple, sums: np.ndarray) -> None:
    """Fill `sums` for the row `entity` of the similarity matrix. The full matrix is never stored."""
    starts, neighbors, ratings = by_counterpart
    for entity_entry in range(by_entity[0][entity], by_entity[0][entity + 1]):
        counterpart, a = by_entity[1][entity_entry], by_entity[2][entity_entry]
        for entry in range(starts[counterpart], starts[counterpart + 1]):
            neighbor, b = neighbors[np.uintp(entry)], ratings[np.uintp(entry)]
            sums[neighbor, _COUNT] += np.float32(1)
            sums[neighbor, _SUM_A] += a
            sums[neighbor, _SUM_B] += b
            sums[neighbor, _SUM_AB] += a * b
            sums[neighbor, _SUM_AA] += a * a
            sums[neighbor, _SUM_BB] += b * b


@compile_kernel
def _clear_similarity_sums(entity: int, by_entity: tuple, by_counterpart: tuple, sums: np.ndarray) -> None:
    starts, neighbors, _ = by_counterpart
    counterparts, update_count = by_entity[1][by_entity[0][entity] : by_entity[0][entity + 1]], 0
    for counterpart in counterparts:
        update_count += starts[counterpart + 1] - starts[counterpart]
    if 4 * update_count > len(sums):
        sums.ravel()[:] = 0
        return
    for counterpart in counterparts:
        for neighbor in neighbors[starts[counterpart] : starts[counterpart + 1]]:
            sums[neighbor] = 0


@compile_inline
def _compute_similarity(sums: np.ndarray, neighbor: int, total_count: int, measure: int, shrinkage: float) -> float:
    """Return the similarity to `neighbor`. `total_count` is the sum of the two entities' rating counts."""
    count, sum_ab = np.float64(sums[neighbor, _COUNT]), np.float64(sums[neighbor, _SUM_AB])
    sum_aa, sum_bb = np.float64(sums[neighbor, _SUM_AA]), np.float64(sums[neighbor, _SUM_BB])
    scale = (count - 1) / (count - 1 + shrinkage) if shrinkage else 1.0
    if measure == JACCARD:
        return scale * count / (total_count - count)
    if measure == MSD:
        return scale / (1 + (sum_aa - 2 * sum_ab + sum_bb) / count)
    tolerance = 1e-10 * sum_aa * sum_bb
    if measure == PEARSON:
        sum_a, sum_b = np.float64(sums[neighbor, _SUM_A]), np.float64(sums[neighbor, _SUM_B])
        sum_ab = sum_ab - sum_a * sum_b / count
        sum_aa, sum_bb = sum_aa - sum_a * sum_a / count, sum_bb - sum_b * sum_b / count
    return scale * sum_ab / np.sqrt(sum_aa * sum_bb) if min(sum_aa, sum_bb) > 0 and sum_aa * sum_bb > tolerance else 0.0


@compile_kernel
def compute_neighbor_means(
    queries: tuple,
    by_entity: tuple,
    by_counterpart: tuple,
    deviations: np.ndarray,
    measure: int,
    shrinkage: float,
    neighbor_counts: np.ndarray,
    means: np.ndarray,
) -> None:
    """Compute each query's similarity-weighted mean deviation over its k nearest neighbors, for several values of k.

    Args:
        queries: The pairs to predict, grouped by entity, with row indices in place of ratings.
        by_entity: The ratings from which similarities are computed, grouped by entity.
        by_counterpart: The same ratings, grouped by counterpart.
        deviations: The value to average for each entry of `by_counterpart`.
        measure: `COSINE`, `PEARSON`, `JACCARD` or `MSD`.
        shrinkage: A similarity from n common ratings is scaled by (n - 1) / (n - 1 + `shrinkage`).
        neighbor_counts: The values of k, in ascending order.
        means: The output, with shape (rows, values of k). A row with no neighbor is left unchanged.
    """
    starts, neighbors, _ = by_counterpart
    sums, max_k = _allocate_similarity_sums(by_entity), neighbor_counts[-1]
    weights, values, counts = np.empty(max_k), np.empty(max_k), np.diff(by_entity[0])
    for entity in np.flatnonzero(np.diff(queries[0])):
        _accumulate_similarity_sums(entity, by_entity, by_counterpart, sums)
        for query in range(queries[0][entity], queries[0][entity + 1]):
            counterpart, top_count, threshold = queries[1][query], 0, 0.0
            for entry in range(starts[counterpart], starts[counterpart + 1]):
                neighbor = neighbors[entry]
                weight = (
                    _compute_similarity(sums, neighbor, counts[entity] + counts[neighbor], measure, shrinkage)
                    if sums[neighbor, _COUNT]
                    else 0.0
                )
                if weight > threshold:
                    # An insertion sort keeps the `max_k` largest weights in descending order.
                    top_count = min(top_count + 1, max_k)
                    index = top_count - 1
                    while index and weights[index - 1] < weight:
                        weights[index], values[index] = weights[index - 1], values[index - 1]
                        index -= 1
                    weights[index], values[index] = weight, deviations[entry]
                    threshold = weights[-1] if top_count == max_k else 0.0
            total, weight_sum, rank = 0.0, 0.0, 0
            for column in range(len(neighbor_counts) if top_count else 0):
                while rank < min(neighbor_counts[column], top_count):
                    total, weight_sum, rank = total + weights[rank] * values[rank], weight_sum + weights[rank], rank + 1
                means[queries[2][query], column] = total / weight_sum
        _clear_similarity_sums(entity, by_entity, by_counterpart, sums)


@compile_kernel
def predict_slope_one(queries: tuple, by_item: tuple, by_user: tuple, is_weighted: bool, estimates: np.ndarray) -> None:
    """Predict ratings by Slope One (Lemire and Maclachlan, 2005).

    Args:
        queries: The pairs to predict, grouped by item, with row indices in place of ratings.
        by_item: The ratings, grouped by item.
        by_user: The ratings, grouped by user.
        is_weighted: Whether to weight each pair of items by its number of common users.
        estimates: The output. A row is left unchanged if none of its user's items shares a user with its item.
    """
    starts, items, ratings = by_user
    sums = _allocate_similarity_sums(by_item)
    for item in np.flatnonzero(np.diff(queries[0])):
        _accumulate_similarity_sums(item, by_item, by_user, sums)
        for query in range(queries[0][item], queries[0][item + 1]):
            user, total, weight_sum = queries[1][query], 0.0, 0.0
            for entry in range(starts[user], starts[user + 1]):
                neighbor = items[entry]
                if sums[neighbor, _COUNT]:
                    weight = sums[neighbor, _COUNT] if is_weighted else 1.0
                    deviation = (sums[neighbor, _SUM_A] - sums[neighbor, _SUM_B]) / sums[neighbor, _COUNT]
                    total += weight * (deviation + is_weighted * ratings[entry])
                    weight_sum += weight
            if weight_sum:
                offset = 0 if is_weighted else ratings[starts[user] : starts[user + 1]].mean()
                estimates[queries[2][query]] = total / weight_sum + offset
        _clear_similarity_sums(item, by_item, by_user, sums)
