"""Replies from `replies.json` in the flow's folder, for demos and dry runs. No model is called."""

from functools import lru_cache
from pathlib import Path
from typing import Any

from relay_harness.providers.base import (
    InvocationContext,
    InvocationRequest,
    InvocationResponse,
    Provider,
)
from relay_harness.userfiles import read_json_object
from relay_proto import jsontext
from relay_proto.failures import StepFailure

REPLIES_FILE = "replies.json"


class ScriptedProvider(Provider):
    name = "scripted"

    def check(self, flow_dir: Path) -> None:
        read_json_object(flow_dir / REPLIES_FILE)

    async def invoke(
        self, request: InvocationRequest, context: InvocationContext
    ) -> InvocationResponse:
        reply = _replies(context.flow_dir).get(context.step_id, [])
        calls = reply if isinstance(reply, list) else [reply]
        if not calls:
            raise StepFailure(f"{REPLIES_FILE} has no reply for {context.step_id!r}. Add one.")
        reply = calls[min(context.call, len(calls) - 1)]
        text = reply if isinstance(reply, str) else jsontext.dump(reply)
        return InvocationResponse(text=text, model=self.name, cost_usd=0)


@lru_cache(maxsize=256)
def _replies(flow_dir: Path) -> dict[str, Any]:
    """A provider is given a copy of the folder, which never changes."""
    return read_json_object(flow_dir / REPLIES_FILE)
