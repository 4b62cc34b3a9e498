"""Numba kernels that compare sparse vectors of n-grams, within pairs and within groups."""

import numpy as np

from foldwise.utils.jit import compile_kernel

# The rows of each kernel's result.
PAIR_STATISTICS = ("shared", "cosine", "containment", "idf_containment", "bm25", "missing_idf", "position", "last")
GROUP_STATISTICS = ("count", "mean", "max", "std", "weighted", "neighbors")

# Lucene's defaults.
_BM25_K1, _BM25_B = 1.2, 0.75


@compile_kernel
def compare_pairs(
    vectors: tuple,
    counts: np.ndarray,
    idfs: tuple,
    queries: np.ndarray,
    documents: np.ndarray,
    length_ratios: np.ndarray,
) -> np.ndarray:
    """Return the `PAIR_STATISTICS` of each query's n-grams in its document, with shape (statistics, pairs).

    Args:
        vectors: The data, indices and indptr of a CSR matrix of unit vectors, with entries in the order of the text.
        counts: The count of each entry.
        idfs: Each column's weight in TF-IDF and in BM25.
        queries: The row of each pair's query.
        documents: The row of each pair's document.
        length_ratios: The length of each pair's document, divided by the mean length of documents.
    """
    (weights, indices, indptr), (idf, bm25_idf) = vectors, idfs
    result = np.full((8, len(queries)), np.nan, np.float32)
    # The latest entry seen for each column. One outside the current document's range is stale, so none is cleared.
    entries = np.full(len(idf), -1, np.int64)
    for pair in range(len(queries)):
        start, end = indptr[queries[pair]], indptr[queries[pair] + 1]
        document_start, document_end = indptr[documents[pair]], indptr[documents[pair] + 1]
        if start == end or document_start == document_end:
            continue
        for entry in range(document_start, document_end):
            entries[indices[entry]] = entry
        saturation = _BM25_K1 * (1 - _BM25_B + _BM25_B * length_ratios[pair])
        shared = cosine = shared_idf = total_idf = bm25 = missing_idf = position = 0.0
        is_shared = False
        for entry in range(start, end):
            column = indices[entry]
            match = entries[column]
            total_idf += idf[column]
            is_shared = document_start <= match < document_end
            if is_shared:
                shared += 1
                cosine += weights[entry] * weights[match]
                shared_idf += idf[column]
                bm25 += bm25_idf[column] * counts[match] * (_BM25_K1 + 1) / (counts[match] + saturation)
                position += entry - start + 0.5
            else:
                missing_idf = max(missing_idf, idf[column])
        result[0, pair], result[1, pair] = shared, cosine
        result[2, pair], result[3, pair] = shared / (end - start), shared_idf / total_idf
        result[4, pair], result[5, pair] = bm25, missing_idf
        result[6, pair], result[7, pair] = position / shared / (end - start), is_shared
    return result


@compile_kernel
def compare_with_references(
    vectors: tuple, column_count: int, rows: np.ndarray, ranges: tuple, references: np.ndarray, relevances: np.ndarray
) -> np.ndarray:
    """Return the `GROUP_STATISTICS` of the cosines of each row with its references, with shape (statistics, rows).

    Args:
        vectors: The data, indices and indptr of a CSR matrix of distinct unit vectors.
        column_count: The width of that matrix.
        rows: The vector of each row. The rows of a group are consecutive.
        ranges: The start and the end of each row's group in `references`.
        references: The vector of each reference. One that is the row's own is skipped.
        relevances: A number for each reference, or NaN.
    """
    (weights, indices, indptr), (starts, ends) = vectors, ranges
    result = np.full((6, len(rows)), np.nan, np.float32)
    cosines = np.zeros(len(references))
    # An inverted index: a linked list for each column, newest first. Postings below `first_posting` are stale.
    capacity = 0
    for vector in references:
        capacity += indptr[vector + 1] - indptr[vector]
    heads, links = np.full(column_count, -1, np.int64), np.empty(capacity, np.int64)
    posting_references, posting_weights = np.empty(capacity, np.int32), np.empty(capacity, np.float32)
    first_posting = posting_count = indexed_end = 0
    for row in range(len(rows)):
        start, end = starts[row], ends[row]
        if start == end or indptr[rows[row]] == indptr[rows[row] + 1]:
            continue
        if end != indexed_end:
            first_posting, indexed_end = posting_count, end
            for reference in range(start, end):
                for entry in range(indptr[references[reference]], indptr[references[reference] + 1]):
                    links[posting_count], heads[indices[entry]] = heads[indices[entry]], posting_count
                    posting_references[posting_count], posting_weights[posting_count] = reference, weights[entry]
                    posting_count += 1
        for entry in range(indptr[rows[row]], indptr[rows[row] + 1]):
            posting = heads[indices[entry]]
            while posting >= first_posting:
                cosines[posting_references[posting]] += weights[entry] * posting_weights[posting]
                posting = links[posting]
        count = total = square_total = weighted_total = relevance_total = neighbor_total = neighbor_weight = 0.0
        maximum = -1.0
        for reference in range(start, end):
            cosine, relevance = cosines[reference], relevances[reference]
            cosines[reference] = 0
            if references[reference] == rows[row]:
                continue
            count += 1
            total += cosine
            square_total += cosine * cosine
            maximum = max(maximum, cosine)
            if not np.isnan(relevance):
                weighted_total += max(relevance, 0.0) * cosine
                relevance_total += max(relevance, 0.0)
                neighbor_total += max(cosine, 0.0) ** 2 * relevance
                neighbor_weight += max(cosine, 0.0) ** 2
        result[0, row] = count
        if count:
            result[1, row], result[2, row] = total / count, maximum
            result[3, row] = np.sqrt(max(square_total / count - (total / count) ** 2, 0.0))
            result[4, row], result[5, row] = weighted_total / relevance_total, neighbor_total / neighbor_weight
    return result


@compile_kernel
def count_common_neighbors(
    indptr: np.ndarray, neighbors: np.ndarray, first: np.ndarray, second: np.ndarray
) -> np.ndarray:
    """Return, for each pair of nodes, whether they are adjacent and how many neighbors they share: shape (2, pairs).

    `indptr` and the sorted `neighbors` are a symmetric CSR adjacency matrix. A pair costs the smaller of its degrees
    times the logarithm of the larger, so a hub adds little time.
    """
    result = np.zeros((2, len(first)), np.int32)
    for pair in range(len(first)):
        node, other = first[pair], second[pair]
        if indptr[node + 1] - indptr[node] > indptr[other + 1] - indptr[other]:
            node, other = other, node
        for neighbor in neighbors[indptr[node] : indptr[node + 1]]:
            low, high = np.int64(indptr[other]), np.int64(indptr[other + 1])
            while low < high:
                middle = (low + high) // 2
                if neighbors[middle] < neighbor:
                    low = middle + 1
                else:
                    high = middle
            result[0, pair] += neighbor == other
            result[1, pair] += low < indptr[other + 1] and neighbors[low] == neighbor
    return result
