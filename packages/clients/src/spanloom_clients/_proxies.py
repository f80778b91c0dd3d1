"""A stand-in for a reply's body, which notes what the app reads of it."""

from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator
from typing import Any

from spanloom.adapter import guarded
from spanloom_clients._attempts import Attempt


class BodyProxy:
    """Passes for the body itself, even to `isinstance`."""

    def __init__(self, body: Any, attempt: Attempt) -> None:
        self._body, self._attempt = body, attempt

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._body.__class__  # type: ignore[no-any-return]

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_body"), name)

    def __del__(self) -> None:
        if attempt := vars(self).get("_attempt"):
            attempt.drop()

    def _noting(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        try:
            for chunk in chunks:
                self._attempt.add(chunk)
                yield chunk
        except BaseException as error:
            self._stop(error)
            raise
        self._attempt.end(reached_end=True)

    async def _noting_async(self, chunks: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
        source = aiter(chunks)
        try:
            async for chunk in source:
                self._attempt.add(chunk)
                yield chunk
        except BaseException as error:
            self._stop(error)
            raise
        finally:
            if hasattr(source, "aclose"):
                await source.aclose()
        self._attempt.end(reached_end=True)

    @guarded
    def _stop(self, error: BaseException) -> None:
        if isinstance(error, GeneratorExit):
            self._attempt.drop()
        else:
            self._attempt.end(error)
