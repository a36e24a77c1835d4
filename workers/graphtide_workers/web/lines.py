"""Slow work is done off the event loop, in lines of bounded length."""

import asyncio
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

from aiohttp import web
from confluent_kafka import KafkaException
from pydantic_core import to_json

from graphtide.store.cases import NoSuchCase
from graphtide_schemas.errors import GraphtideError
from graphtide_schemas.formats import BadRecord
from graphtide_workers.web.access import refuse_other_sites

Result = TypeVar("Result")


class Line:
    """A thread for one sort of work, and a bound on the calls that wait for it."""

    def __init__(self, name: str, most: int) -> None:
        self._thread = ThreadPoolExecutor(1, name)
        self._free = most

    @contextmanager
    def place(self, request: web.Request) -> Iterator[None]:
        """Turns the errors within it into responses."""
        refuse_other_sites(request)
        if not self._free:
            raise web.HTTPTooManyRequests(text="Too many calls are waiting. Try again.")
        self._free -= 1
        try:
            yield
        except BadRecord as error:
            raise web.HTTPBadRequest(text=str(error)) from None
        except NoSuchCase as error:
            raise web.HTTPNotFound(text=str(error)) from None
        except GraphtideError as error:
            raise web.HTTPServiceUnavailable(text=str(error)) from None
        except KafkaException as error:
            raise web.HTTPServiceUnavailable(text=f"Kafka failed: {error.args[0].str()}") from None
        finally:
            self._free += 1

    async def run(self, work: Callable[..., Result], *arguments: Any) -> Result:
        return await asyncio.get_running_loop().run_in_executor(self._thread, work, *arguments)

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)


def json_response(content: object) -> web.Response:
    return web.Response(body=to_json(content, inf_nan_mode="null"), content_type="application/json")
