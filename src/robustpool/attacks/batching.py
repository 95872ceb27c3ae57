"""Cooperative scheduling of searches, so that their model calls fill batches.

A search is a generator-based coroutine, written as sequential code. It yields a list of pending
calls and is sent their results. The pending calls of all searches to the same batch function are
executed as one batch.
"""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

# Maps a list of items to one result per item, in the same order.
BatchFunction = Callable[[list[Any]], Iterable[Any]]
PendingCall = tuple[BatchFunction, Any]
# A search, or a step of one, with a result of type `T`. Run it with `yield from`.
type SearchCoroutine[T] = Generator[list[PendingCall], list[Any], T]


def call_batched[T](
    batch_function: Callable[[list[Any]], Iterable[T]], items: Iterable[Any]
) -> SearchCoroutine[list[T]]:
    """Return the result of `batch_function` for each of `items`, batched with other searches."""
    calls: list[PendingCall] = [(batch_function, item) for item in items]
    return (yield calls) if calls else []


def gather_searches[T](searches: Sequence[SearchCoroutine[T]]) -> SearchCoroutine[list[T]]:
    """Run `searches` concurrently from within a search, and return their results in order."""
    pool = _CoroutinePool()
    results: dict[int, T] = {}
    for index, search in enumerate(searches):
        pool.add_search(index, search)
    while True:
        results |= dict(pool.resume_searches())
        if not pool.active_searches:
            return [results[index] for index in range(len(searches))]
        pool.set_results((yield pool.pending_calls))


def run_searches[T](searches: Iterable[SearchCoroutine[T]], max_concurrent: int) -> Iterator[T]:
    """Run up to `max_concurrent` searches at a time, and yield results in completion order."""
    pool, queue = _CoroutinePool(), enumerate(searches)
    while True:
        for index, search in islice(queue, max_concurrent - len(pool.active_searches)):
            pool.add_search(index, search)
        if not pool.active_searches:
            return
        yield from (result for _, result in pool.resume_searches())
        pool.set_results(_execute_calls(pool.pending_calls))


def _execute_calls(calls: list[PendingCall]) -> list[Any]:
    batches: dict[BatchFunction, list[Any]] = {}
    for batch_function, item in calls:
        batches.setdefault(batch_function, []).append(item)
    results = {
        batch_function: iter(batch_function(items)) for batch_function, items in batches.items()
    }
    return [next(results[batch_function]) for batch_function, _ in calls]


class _CoroutinePool:
    def __init__(self) -> None:
        # By search index: the coroutine and its pending calls, or their results once they are set.
        self.active_searches: dict[int, tuple[SearchCoroutine[Any], Any]] = {}

    def add_search(self, index: int, search: SearchCoroutine[Any]) -> None:
        self.active_searches[index] = search, None

    def resume_searches(self) -> Iterator[tuple[int, Any]]:
        """Send each search its results, and yield `(index, result)` for those that finish."""
        for index, (search, results) in list(self.active_searches.items()):
            try:
                self.active_searches[index] = search, search.send(results)
            except StopIteration as stop:
                del self.active_searches[index]
                yield index, stop.value

    @property
    def pending_calls(self) -> list[PendingCall]:
        return [pending for _, calls in self.active_searches.values() for pending in calls]

    def set_results(self, results: list[Any]) -> None:
        result_iterator = iter(results)
        for index, (search, calls) in self.active_searches.items():
            self.active_searches[index] = search, list(islice(result_iterator, len(calls)))
