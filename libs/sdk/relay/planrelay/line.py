"""The way to the gateway. It holds no connection between calls, so there is nothing to close."""

import logging
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from relay.caller import Caller, ModelT, open_caller, segment
from relay.stack import Target


@dataclass(frozen=True)
class Line:
    target: Target
    workspace: str | None
    logger: logging.Logger

    def open(self) -> AbstractAsyncContextManager[Caller]:
        return open_caller(self.workspace, self.logger, target=self.target)

    async def call(
        self,
        answer: type[ModelT],
        method: str,
        path: str,
        body: Mapping[str, Any] | None = None,
        **params: Any,
    ) -> ModelT:
        """A field of `body` that is None is left out, and so takes its default."""
        async with self.open() as caller:
            fields = None if body is None else {k: plain(v) for k, v in given(body).items()}
            return await caller.call(answer, method, path, fields, **params)


def given(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def plain(value: Any) -> Any:
    return value.model_dump(mode="json") if isinstance(value, BaseModel) else value


def relay_path(relay_id: str) -> str:
    return f"/v1/relays/{segment(relay_id, 'Relay')}"
