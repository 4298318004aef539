"""The New Relay form."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Mapping
from contextlib import suppress
from datetime import timedelta
from typing import Any

from starlette.responses import Response

from relay_domain.planrelay.template_store import STARTING_POINTS
from relay_gateway.console.forms import checked, nested_fields
from relay_gateway.console.page import Page, go_to
from relay_gateway.console.paths import ROOT
from relay_gateway.console.visit import PageRequest
from relay_gateway.planrelay import invitations
from relay_gateway.planrelay import plan_routes as plans
from relay_harness.providers.registry import mcp_clients
from relay_proto.errors import InvalidRequest
from relay_proto.faults import Fault
from relay_proto.model import Model
from relay_proto.planrelay.values import (
    BUILDERS,
    Builder,
    Preset,
    RelaySetup,
    Template,
    Topic,
    TopicWithBuilders,
)

LAST_AGENTS, KEPT_FOR = "relay_last_agents", timedelta(days=365)
_DEFAULTS = {name: f.default for name, f in RelaySetup.model_fields.items() if not f.is_required()}


class Pair(Model):
    agent_a: Builder
    agent_b: Builder


async def show(visit: PageRequest, saved: str = "") -> Response:
    plan = await plans.get_plan(visit)
    has_shelf = plan.plan == "developer"
    templates = (await plans.list_templates(visit)).templates if has_shelf else []
    presets = (await plans.list_presets(visit)).presets if has_shelf else []
    return await visit.show(
        "new_relay.html",
        plan=plan,
        saved=saved,
        clients=sorted(client.title for client in mcp_clients()),
        defaults=_DEFAULTS | _last_agents(visit),
        starting_points={one.name: _fields_of(one, Topic) for one in STARTING_POINTS},
        templates={one.name: _fields_of(one, TopicWithBuilders) for one in templates},
        presets={
            seat: {one.name: _flat({seat: one.agent.model_dump()}) for one in presets}
            for seat in BUILDERS
        },
    )


async def create(visit: PageRequest) -> Response:
    fields = nested_fields(visit.posted, *RelaySetup.model_fields)
    if "moderated" not in visit.posted:
        fields.pop("moderator", None)
    setup = checked(RelaySetup, fields)
    response = go_to(visit.url("relays", (await invitations.create(visit, setup)).id))
    pair = urlsafe_b64encode(Pair(**dict(setup)).encode()).decode()
    max_age = int(KEPT_FOR.total_seconds())
    response.set_cookie(LAST_AGENTS, pair, max_age, path=ROOT, httponly=True)
    return response


async def save_template(visit: PageRequest) -> Response:
    template = checked(Template, nested_fields(visit.posted, *Template.model_fields))
    await plans.save_template(template, visit)
    return await show(visit, f"Saved the template “{template.name}”.")


async def save_preset(visit: PageRequest) -> Response:
    """Under the agent's name."""
    seat = visit.posted["_do"].removeprefix("save_")
    try:
        agent = checked(Builder, nested_fields(visit.posted, seat).get(seat, {}))
    except InvalidRequest as error:
        faults = [Fault(path=f"{seat}.{f.path}", message=f.message) for f in error.faults]
        raise InvalidRequest(error.message, faults) from None
    await plans.save_preset(Preset(name=agent.name, agent=agent), visit)
    return await show(visit, f"Saved the preset “{agent.name}”.")


def _last_agents(visit: PageRequest) -> dict[str, Any]:
    with suppress(ValueError):
        kept = urlsafe_b64decode(visit.request.cookies.get(LAST_AGENTS, ""))
        return _fields_of(Pair.model_validate_json(kept), Pair)
    return {}


def _fields_of(model: Model, kind: type[Model]) -> dict[str, Any]:
    return _flat(model.model_dump(include=set(kind.model_fields)))


def _flat(fields: Mapping[str, Any]) -> dict[str, Any]:
    """By the names that they have in the form."""
    flat = {name: value for name, value in fields.items() if name not in BUILDERS}
    return flat | {
        f"{s}.{part}": text for s in BUILDERS for part, text in fields.get(s, {}).items()
    }


_ACTIONS = {"create": create, "save_template": save_template}
PAGE = Page("relays/new", show, _ACTIONS | {f"save_{seat}": save_preset for seat in BUILDERS})
