"""What needs no server to check of the pages."""

import subprocess
import sys
from types import SimpleNamespace

from relay_domain.planrelay import views
from relay_gateway.console.formatting import paginate
from relay_gateway.console.forms import Form
from relay_gateway.console.rendering import render
from relay_proto.planrelay.values import relay_stream
from relay_proto.planrelay.views import AutopilotView, PilotView
from tests.support.planrelay import A, Table


def test_a_gateway_starts_without_the_templates_and_the_mcp_library():
    check = (
        "import sys, relay_gateway.service as service; service.create_app();"
        "print(sorted({'jinja2', 'mcp'} & set(sys.modules)))"
    )

    assert subprocess.check_output([sys.executable, "-c", check], text=True) == "[]\n"


def test_a_relay_on_autopilot_shows_its_cost_and_leads_to_its_agents():
    state = Table().state
    state.seats[A].on_autopilot = True
    pilots = {A: PilotView(cli="claude", cwd="/api", agent="backend-1")}
    flown = AutopilotView(
        state="running", pilots=pilots, max_budget_usd=None, turn_seconds=9, cost_usd=1.5
    )
    relay = views.overview(state, relay_stream("w", "r")).model_copy(update={"autopilot": flown})
    request = SimpleNamespace(
        **dict.fromkeys(("workspace", "form_key", "form_token", "refusal", "shown_position"), ""),
        is_owner=True,
        url=lambda *parts, **query: "/".join(parts),
        form=lambda action, subject="": Form(action, action),
    )
    rest = {"workspaces": [], "invitations": {}, "revision": None, "turns": paginate([], 1, 0)}

    page = render("relay.html", request=request, relay=relay, **rest).body.decode()

    assert all(text in page for text in ("running · $1.50", "agents/backend-1", "Stop autopilot"))
