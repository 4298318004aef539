"""The `scripted` provider, for demos and dry runs. It calls no model."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from relay_flows import ids
from relay_harness.providers.base import (
    ALL_CAPABILITIES,
    InvocationContext,
    InvocationRequest,
    InvocationResponse,
    Provider,
)
from relay_host.files import read_json_object
from relay_proto import jsontext
from relay_proto.caches import SizedCache
from relay_proto.limits import MIB
from relay_proto.runs.failures import FailureCode, StepFailureError

REPLIES_FILE = "replies.json"
MAX_LISTED_STEPS = 10


class ScriptedProvider(Provider):
    """Answers each step from `replies.json` in the flow's folder.

    The file maps a step's name to a reply, or to a list with one reply for each call. The last
    reply of a list is repeated.
    """

    name = "scripted"
    capabilities = ALL_CAPABILITIES

    def check(self, flow_dir: Path, steps: Sequence[str]) -> list[str]:
        """Warn about steps that have no reply. It is no error, since they may never run."""
        replies = read_json_object(flow_dir / REPLIES_FILE)
        missing = [repr(name) for name in steps if replies.get(name, []) == []]
        if not missing:
            return []
        listed = ", ".join(missing[:MAX_LISTED_STEPS])
        if len(missing) > MAX_LISTED_STEPS:
            listed += ", …"
        return [f"{REPLIES_FILE} has no reply for {listed}. Such a step fails."]

    async def invoke(
        self, request: InvocationRequest, context: InvocationContext
    ) -> InvocationResponse:
        name = ids.name_of(context.step_id)
        scripted = _read_replies(context.flow_dir).get(name, [])
        replies = scripted if isinstance(scripted, list) else [scripted]
        if not replies:
            raise StepFailureError(
                f"{REPLIES_FILE} has no reply for {name!r}. Add one.", FailureCode.MISSING_VALUE
            )
        reply = replies[min(context.call, len(replies) - 1)]
        text = reply if isinstance(reply, str) else jsontext.dump(reply)
        return InvocationResponse(text=text, model=self.name, cost_usd=0)


_replies_cache = SizedCache[Path, dict[str, Any]](2 * MIB)


def _read_replies(flow_dir: Path) -> dict[str, Any]:
    """Return the replies. They are cached, since a run's copy of its folder never changes."""
    if (replies := _replies_cache.get(flow_dir)) is None:
        replies = read_json_object(flow_dir / REPLIES_FILE)
        _replies_cache.put(flow_dir, replies, len(jsontext.dump(replies)))
    return replies
