"""Cutting a search into tasks for the pool. A task is one batch of queries against one part of the rows."""

from fastprob._native import runtime

_QUERY_BLOCK = 32  # A multiple of every tier's query block, so that batches leave no lane idle.
# A larger batch shares the centring of rows among more queries, but takes more cache. Quantized vectors spare
# most of that centring.
_WIDEST_BATCH, _WIDEST_QUANTIZED_BATCH = 256, 128
_UNCACHED_SIZE = 1 << 24  # Values, each a byte once it is quantized.
_LEAST_TREE_BATCH = 8
_QUERY_TILE, _WIDEST_BRUTE_FORCE_BATCH = 4, 32  # Of soft sums.
_TASKS = 8  # Enough to even out the threads' loads.
_MOST_RESULTS = 1 << 19  # Neighbours or class sums held as scratch.
_WORK_FOR_A_THREAD = 1 << 18  # Values times queries. Less does not repay waking one.
_NEIGHBOR_WORK, _SOFT_ROW_WORK = 64, 32  # In values.
_CLASS_WORK = 2048  # In values: a part with less for each class is not worth merging.
_LEAST_ROWS_PER_NEIGHBOR = 16  # In a part, since each part finds k neighbours of its own.


def is_one_task(n: int, d: int, m: int, k: int) -> bool:
    """Whether a brute-force search is too small to share out."""
    return (n * d + _NEIGHBOR_WORK * k) * m < _WORK_FOR_A_THREAD


def nearest_tasks(n: int, d: int, m: int, k: int, is_quantized: bool) -> tuple[int, int]:
    """Return the size of a batch and the number of parts: more than 1 only if the queries are too few."""
    threads = runtime.get_num_threads()
    widest = _WIDEST_QUANTIZED_BATCH if is_quantized else _WIDEST_BATCH
    # Each batch reads all rows, so a few queries on rows that no cache holds go in one.
    is_one_pass = is_quantized and m <= widest and n * d >= _UNCACHED_SIZE and k <= _QUERY_BLOCK
    batch = m if is_one_pass else _batch_size(m, 2 * threads)
    batch = min(widest, batch, max(1, _MOST_RESULTS // (k * threads)))
    if -(-m // batch) >= 2 * threads:
        return batch, 1
    most_parts = min(2 * n * d * batch // _WORK_FOR_A_THREAD, n // (_LEAST_ROWS_PER_NEIGHBOR * k))
    return batch, max(1, min(threads, most_parts))


def tree_batch(m: int) -> int:
    return min(_WIDEST_BATCH, max(_LEAST_TREE_BATCH, m // (_TASKS * runtime.get_num_threads())))


def soft_tasks(n: int, d: int, m: int, n_classes: int) -> tuple[int, int]:
    """Return the same for soft sums. Their rounding depends on it, so the number of threads has no say."""
    widest = min(_WIDEST_BATCH, max(1, _MOST_RESULTS // n_classes // _QUERY_BLOCK) * _QUERY_BLOCK)
    # Rows are centred once for each batch. So rather than narrow the batches, share out the rows.
    n_batches, work = -(-m // widest), n * (d + _SOFT_ROW_WORK)
    most_parts = min(
        work // max(_WORK_FOR_A_THREAD, _CLASS_WORK * n_classes), 2 * _MOST_RESULTS // (m * n_classes)
    )
    n_parts = min(-(-_TASKS // n_batches), most_parts) // 2 * 2
    if n_parts and (n_batches == 1 or m * d <= 4 * _MOST_RESULTS):
        return _batch_size(m, n_batches), n_parts
    # A multiple of _TASKS batches divides evenly among the usual numbers of threads.
    return _batch_size(m, -(-m // (widest * _TASKS)) * _TASKS), 1


def brute_force_soft_tasks(n: int, d: int, m: int, n_classes: int) -> tuple[int, int]:
    """Few queries share one pass over the rows, in parts. Otherwise each batch has a pass of its own."""
    widest = min(_WIDEST_BRUTE_FORCE_BATCH, max(1, _MOST_RESULTS // n_classes))
    work = n * (d + _SOFT_ROW_WORK)
    n_tasks = max(1, min(_TASKS, work * -(-m // _QUERY_TILE) // _WORK_FOR_A_THREAD // 2 * 2))
    n_parts = min(n_tasks, work // (_CLASS_WORK * n_classes), 2 * _MOST_RESULTS // (m * n_classes)) // 2 * 2
    if n_parts and m < widest * _TASKS:
        return min(m, widest), n_parts
    n_tasks = min(n_tasks, max(2, m // widest // 2 * 2))  # A narrow batch is bound by memory.
    return min(m, widest, -(-m // (_QUERY_TILE * n_tasks)) * _QUERY_TILE), 1


def _batch_size(m: int, n_batches: int) -> int:
    return min(m, -(-m // (_QUERY_BLOCK * n_batches)) * _QUERY_BLOCK)
