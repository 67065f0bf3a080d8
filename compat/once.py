"""Work that several threads may ask for, done a single time."""

import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import Generic, TypeVar

T = TypeVar("T")


class Once(Generic[T]):
    """Remembers the value, or the exception, for each key. With `retries`, a failure is tried again when asked."""

    def __init__(self, *, retries: bool = False) -> None:
        self._retries = retries
        self._guard = threading.Lock()
        self._results: dict[Hashable, Future[T]] = {}

    def __call__(self, key: Hashable, make: Callable[[], T]) -> T:
        with self._guard:
            is_first = key not in self._results
            result = self._results.setdefault(key, Future())
        if is_first:
            try:
                result.set_result(make())
            except BaseException as error:
                if self._retries:
                    with self._guard:
                        del self._results[key]
                result.set_exception(error)
        return result.result()
