"""The numba kernels of ranking and survival metrics."""

import numpy as np

from foldwise.utils.jit import compile_kernel


@compile_kernel
def sum_top_ranks(
    scores: np.ndarray, gains: np.ndarray, offsets: np.ndarray, discounts: np.ndarray, sums_precisions: bool
) -> np.ndarray:
    """Return each query's sum, over its top ranks, of the gain times the discount.

    Tied rows give the expectation over their orders (McSherry and Najork, 2008). Selecting the top ranks takes one
    pass over the query for each, which is faster than sorting it.

    Args:
        scores: The predictions, with the rows of each query adjacent.
        gains: The gain of each row.
        offsets: The first row of each query, and then the row count.
        discounts: The factor of each scored rank.
        sums_precisions: Whether gains are 0 or 1, and each is multiplied by the number of hits up to its rank.
    """
    sums = np.zeros(len(offsets) - 1)
    for query in range(len(sums)):
        rank, hit_count, upper_bound = 0, 0.0, np.inf
        while rank < len(discounts):
            best_score, tie_count, tie_gain = -np.inf, 0, 0.0
            for row in range(offsets[query], offsets[query + 1]):
                if best_score <= scores[row] < upper_bound:
                    if scores[row] > best_score:
                        best_score, tie_count, tie_gain = scores[row], 0, 0.0
                    tie_count += 1
                    tie_gain += gains[row]
            if tie_count == 0:
                break
            for tie_index in range(min(tie_count, len(discounts) - rank)):
                term = tie_gain / tie_count * discounts[rank + tie_index]
                if sums_precisions:
                    term *= hit_count + 1 + tie_index * (tie_gain - 1) / max(tie_count - 1, 1)
                sums[query] += term
            rank, hit_count, upper_bound = rank + tie_count, hit_count + tie_gain, best_score
    return sums


@compile_kernel
def compute_reciprocal_ranks(scores: np.ndarray, gains: np.ndarray, offsets: np.ndarray, top_k: int) -> np.ndarray:
    """Return each query's reciprocal rank of its first hit, or 0 past `top_k`. Otherwise as `sum_top_ranks`."""
    reciprocal_ranks = np.zeros(len(offsets) - 1)
    for query in range(len(reciprocal_ranks)):
        best_score = -np.inf
        for row in range(offsets[query], offsets[query + 1]):
            if gains[row] > 0 and scores[row] > best_score:
                best_score = scores[row]
        higher_count, tie_count, tied_hit_count = 0, 0, 0.0
        for row in range(offsets[query], offsets[query + 1]):
            if scores[row] > best_score:
                higher_count += 1
            elif scores[row] == best_score:
                tie_count += 1
                tied_hit_count += gains[row]
        miss_probability = 1.0
        for tie_index in range(min(tie_count, top_k - higher_count)):
            hit_probability = miss_probability * tied_hit_count / (tie_count - tie_index)
            reciprocal_ranks[query] += hit_probability / (higher_count + tie_index + 1)
            miss_probability -= hit_probability
    return reciprocal_ranks


@compile_kernel
def compute_concordance(risk_ranks: np.ndarray, events: np.ndarray, weights: np.ndarray, offsets: np.ndarray) -> float:
    """Return the concordant fraction of the comparable pairs, or NaN if there are none, using a Fenwick tree.

    Args:
        risk_ranks: The dense rank of each row's risk, from 0. Rows are in descending order of time.
        events: Whether each row's time was observed.
        weights: The weight of each row. A pair's weight is their product.
        offsets: The first row of each run that has one time and one value of `events`, and then the row count.
    """
    tree, rank_weights = np.zeros(len(events) + 1), np.zeros(len(events))
    concordant_weight, comparable_weight, later_weight = 0.0, 0.0, 0.0
    for run in range(len(offsets) - 1):
        if events[offsets[run]]:
            for row in range(offsets[run], offsets[run + 1]):
                node = risk_ranks[row]
                lower_weight = rank_weights[node] / 2
                while node > 0:
                    lower_weight += tree[node]
                    node &= node - 1
                concordant_weight += weights[row] * lower_weight
                comparable_weight += weights[row] * later_weight
        for row in range(offsets[run], offsets[run + 1]):
            rank_weights[risk_ranks[row]] += weights[row]
            later_weight += weights[row]
            node = risk_ranks[row] + 1
            while node < len(tree):
                tree[node] += weights[row]
                node += node & -node
    return concordant_weight / comparable_weight if comparable_weight > 0 else np.nan
