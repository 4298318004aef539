"""The HTTP requests that add hooks, webhooks and triggers, and the commands about triggers.

The orchestrator owns triggers. The gateway appends to hooks and webhooks itself.
"""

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
    """Add a hook: a URL that takes another system's signed webhooks as events."""

    name: Slug
    kind: HookKind
    secret: Annotated[Text, Field(min_length=1, max_length=1024, repr=False)] | None = None
    """The signing secret, if the sender has issued one. By default, Relay makes one."""


class WebhookRequest(InputModel):
    """Add a webhook, which posts each event of these types to a URL."""

    url: Annotated[AnyHttpUrl, UrlConstraints(max_length=2048)]
    types: tuple[TypePattern, ...] = Field(min_length=1, max_length=50)

    @property
    def shown_url(self) -> str:
        """The start of the URL, without the parts that may hold a credential."""
        parts = urlsplit(str(self.url))
        host = parts.netloc.rpartition("@")[2]
        first_segment, _, rest = parts.path[1:].partition("/")
        is_cut = rest or parts.query or len(first_segment) > 16
        return f"{parts.scheme}://{host}/{first_segment[:16]}{'…' if is_cut else ''}"


class TriggerRequest(TriggerSpec):
    """Add a trigger."""

    env: dict[VariableName, Text] = {}
    """Variables for the trigger's runs. They are kept encrypted, outside the log."""


class AddTrigger(Command[TriggerView]):
    """Add a trigger."""

    subject = subjects.command("orchestrator", "add_trigger")
    spec: TriggerSpec


class RemoveTrigger(Command[Done]):
    """Remove a trigger."""

    subject = subjects.command("orchestrator", "remove_trigger")
    name: str


class ListTriggers(Command[TriggerList]):
    """List the workspace's triggers."""

    subject = subjects.command("orchestrator", "list_triggers")
