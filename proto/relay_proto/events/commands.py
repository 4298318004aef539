"""TODO: what this module holds."""

from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AnyHttpUrl, Field, UrlConstraints

from relay_proto import subjects
from relay_proto.events.patterns import TypePattern
from relay_proto.events.values import HookKind, TriggerSpec
from relay_proto.events.views import TriggerList, TriggerView
from relay_proto.fields import InputModel, Text, VariableName
from relay_proto.model import Slug
from relay_proto.streams import Command, Done


class HookRequest(InputModel):
    name: Slug
    kind: HookKind
    secret: Annotated[Text, Field(min_length=1, max_length=1024, repr=False)] | None = None
    """The one that the sender issued. By default, Relay makes one."""


class WebhookRequest(InputModel):
    url: Annotated[AnyHttpUrl, UrlConstraints(max_length=2048)]
    types: tuple[TypePattern, ...] = Field(min_length=1, max_length=50)

    @property
    def shown_url(self) -> str:
        parts = urlsplit(str(self.url))
        first, _, rest = parts.path[1:].partition("/")
        is_cut = rest or parts.query or len(first) > 16
        return (
            f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}/{first[:16]}{'…' * bool(is_cut)}"
        )


class TriggerRequest(TriggerSpec):
    env: dict[VariableName, Text] = {}
    """For its runs. Kept encrypted, outside the log."""


class AddTrigger(Command[TriggerView]):
    subject = subjects.command("orchestrator", "add_trigger")
    spec: TriggerSpec


class RemoveTrigger(Command[Done]):
    subject = subjects.command("orchestrator", "remove_trigger")
    name: str


class ListTriggers(Command[TriggerList]):
    subject = subjects.command("orchestrator", "list_triggers")
