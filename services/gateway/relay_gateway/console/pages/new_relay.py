"""The page with the New Relay form, which can also save a template or a preset."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from starlette.responses import Response

from relay_domain.planrelay.template_store import STARTING_POINTS
from relay_gateway.console.forms import nested_fields, validate_form
from relay_gateway.console.page import FormHandler, Page, PageRequest, redirect_to
from relay_gateway.console.paths import ROOT
from relay_gateway.planrelay import actions, invitations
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

LAST_AGENTS_COOKIE = "relay_last_agents"
COOKIE_LIFETIME = timedelta(days=365)
_DEFAULTS = {
    name: field.default
    for name, field in RelaySetup.model_fields.items()
    if not field.is_required()
}


class _LastAgents(Model):
    """The agents of the last Relay that this browser created, with which the form starts."""

    agent_a: Builder
    agent_b: Builder


async def show_form(request: PageRequest, notice: str = "") -> Response:
    """Show the form, with the field values of each starting point, template and preset."""
    plan = await actions.get_plan(request)
    can_save = plan.plan == "developer"
    templates = (await actions.list_templates(request)).templates if can_save else []
    presets = (await actions.list_presets(request)).presets if can_save else []
    return await request.render(
        "new_relay.html",
        plan=plan,
        notice=notice,
        clients=sorted(client.title for client in mcp_clients()),
        defaults=_DEFAULTS | _read_last_agents(request),
        starting_points={point.name: _form_values(point, Topic) for point in STARTING_POINTS},
        templates={
            template.name: _form_values(template, TopicWithBuilders) for template in templates
        },
        presets={
            seat: {preset.name: _flatten({seat: preset.agent.model_dump()}) for preset in presets}
            for seat in BUILDERS
        },
    )


async def create_relay(request: PageRequest) -> Response:
    """Create the Relay, remember its agents in a cookie, and go to its page."""
    fields = nested_fields(request.posted, *RelaySetup.model_fields)
    if "moderated" not in request.posted:
        fields.pop("moderator", None)
    setup = validate_form(RelaySetup, fields)
    relay = await invitations.create_relay(request, setup)
    response = redirect_to(request.url("relays", relay.id))
    cookie = urlsafe_b64encode(_LastAgents(**dict(setup)).encode()).decode()
    max_age = int(COOKIE_LIFETIME.total_seconds())
    response.set_cookie(LAST_AGENTS_COOKIE, cookie, max_age, path=ROOT, httponly=True)
    return response


async def save_template(request: PageRequest) -> Response:
    """Save the form as a template, and show it again as it was typed."""
    template = validate_form(Template, nested_fields(request.posted, *Template.model_fields))
    await actions.save_template(request, template)
    return await show_form(request, f"Saved the template “{template.name}”.")


async def save_preset(request: PageRequest) -> Response:
    """Save the agent whose button was pressed as a preset, under that agent's name."""
    seat = request.posted["_do"].removeprefix("save_")
    try:
        agent = validate_form(Builder, nested_fields(request.posted, seat).get(seat, {}))
    except InvalidRequest as error:
        faults = [
            Fault(path=f"{seat}.{fault.path}", message=fault.message) for fault in error.faults
        ]
        raise InvalidRequest(error.message, faults) from None
    await actions.save_preset(request, Preset(name=agent.name, agent=agent))
    return await show_form(request, f"Saved the preset “{agent.name}”.")


def _read_last_agents(request: PageRequest) -> dict[str, Any]:
    try:
        cookie = urlsafe_b64decode(request.http_request.cookies.get(LAST_AGENTS_COOKIE, ""))
        return _form_values(_LastAgents.model_validate_json(cookie), _LastAgents)
    except ValueError:
        return {}


def _form_values(model: Model, part: type[Model]) -> dict[str, Any]:
    """Return the values that `model` has for the fields of `part`, by their names in the form."""
    return _flatten(model.model_dump(include=set(part.model_fields)))


def _flatten(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Spread each agent into fields such as `agent_a.repo`."""
    flat = {name: value for name, value in fields.items() if name not in BUILDERS}
    for seat in BUILDERS:
        for name, value in fields.get(seat, {}).items():
            flat[f"{seat}.{name}"] = value
    return flat


_HANDLERS: dict[str, FormHandler] = {
    "create": create_relay,
    "save_template": save_template,
    **{f"save_{seat}": save_preset for seat in BUILDERS},
}
PAGES = (Page("relays/new", show_form, _HANDLERS),)
