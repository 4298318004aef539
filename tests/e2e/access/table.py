"""Who may use each route and each tool. A route or a tool with no row here fails the tests."""

from tests.support.relays import contract

STACK = {"stack"}
OWNERS = STACK | {"owner"}
READERS = OWNERS | {"viewer"}
AGENT, SEAT = {"agent"}, {"seat"}
DOOR = None
"""It checks a credential of its own, and no token opens it."""

ROUTES = {
    "GET /openapi.json": READERS | AGENT | SEAT | {"publisher"},
    "GET /metrics": STACK,
    "GET /v1/status": STACK,
    "POST /v1/replay": STACK,
    "POST /mcp": OWNERS | AGENT | SEAT,
    "POST /v1/console-links": READERS,
    "POST /v1/tokens": OWNERS,
    "GET /v1/tokens": OWNERS,
    "DELETE /v1/tokens/{token_id}": OWNERS,
    "GET /v1/export": OWNERS,
    "POST /v1/import": OWNERS,
    "POST /v1/prune": OWNERS,
    # Runs
    "POST /v1/runs": OWNERS,
    "GET /v1/runs": READERS,
    "GET /v1/runs/{run_id}": READERS,
    "POST /v1/runs/{run_id}/cancel": OWNERS,
    "POST /v1/runs/{run_id}/resume": OWNERS,
    "POST /v1/runs/{run_id}/fork": OWNERS,
    "POST /v1/runs/{run_id}/answers": OWNERS,
    "GET /v1/runs/{run_id}/checkpoints": READERS,
    "GET /v1/runs/{run_id}/events": READERS,
    "GET /v1/runs/{run_id}/output": READERS,
    "GET /v1/runs/{run_id}/artifacts/{name}": READERS,
    "GET /v1/costs": READERS,
    "GET /v1/ids": READERS,
    "PUT /v1/blobs/{sha256}": OWNERS,
    "GET /v1/blobs/{sha256}": READERS,
    # Events
    "POST /v1/events": OWNERS | {"publisher"},
    "GET /v1/events": READERS,
    "POST /v1/flows": OWNERS,
    "GET /v1/flows": READERS,
    "GET /v1/flows/{name}": READERS,
    "DELETE /v1/flows/{name}": OWNERS,
    "POST /v1/triggers": OWNERS,
    "GET /v1/triggers": READERS,
    "DELETE /v1/triggers/{name}": OWNERS,
    "POST /v1/hooks": OWNERS,
    "GET /v1/hooks": READERS,
    "POST /v1/hooks/{name}": DOOR,
    "DELETE /v1/hooks/{name}": OWNERS,
    "POST /v1/webhooks": OWNERS,
    "GET /v1/webhooks": OWNERS,
    "DELETE /v1/webhooks/{webhook_id}": OWNERS,
    # Agents
    "POST /v1/agents": OWNERS | AGENT,
    "GET /v1/agents": READERS | AGENT,
    "POST /v1/agents/guests": OWNERS,
    "POST /v1/agents/me/results": OWNERS | AGENT,
    "GET /v1/agents/{agent}": READERS | AGENT,
    "DELETE /v1/agents/{agent}": OWNERS | AGENT,
    "GET /v1/agents/{agent}/turns": READERS | AGENT,
    "GET /v1/agents/{agent}/screen": READERS | AGENT,
    "GET /v1/agents/{agent}/output": READERS | AGENT,
    "GET /v1/agents/{agent}/terminal": READERS,
    "POST /v1/agents/{agent}/keys": OWNERS,
    "POST /v1/agents/{agent}/resize": OWNERS,
    "POST /v1/agents/{agent}/interrupt": OWNERS | AGENT,
    "PUT /v1/keepers/{keeper}": OWNERS,
    "DELETE /v1/keepers/{keeper}": OWNERS,
    # Messages
    "POST /v1/messages": OWNERS | AGENT,
    "POST /v1/messages/batch": OWNERS | AGENT,
    "GET /v1/messages": READERS | AGENT,
    "POST /v1/messages/read": OWNERS | AGENT,
    "GET /v1/messages/{message_id}": READERS | AGENT,
    "GET /v1/dead-letters": READERS,
    "POST /v1/dead-letters/resend": OWNERS,
    "PUT /v1/people/{name}": OWNERS,
    "GET /v1/channels": READERS | AGENT,
    "POST /v1/channels": OWNERS | AGENT,
    "PUT /v1/channels/{channel}/members/{member}": OWNERS | AGENT,
    "DELETE /v1/channels/{channel}/members/{member}": OWNERS | AGENT,
    # Relays
    "POST /v1/invitations/redeem": DOOR,
    "POST /v1/relays": OWNERS,
    "GET /v1/relays": READERS,
    "GET /v1/relays/{relay_id}": READERS,
    "POST /v1/relays/{relay_id}/invitations": OWNERS,
    "POST /v1/relays/{relay_id}/rounds": OWNERS,
    "PUT /v1/relays/{relay_id}/authorizations": OWNERS,
    "POST /v1/relays/{relay_id}/cancel": OWNERS,
    "POST /v1/relays/{relay_id}/autopilot": OWNERS,
    "DELETE /v1/relays/{relay_id}/autopilot": OWNERS,
    "GET /v1/relays/{relay_id}/task": READERS | SEAT,
    "GET /v1/relays/{relay_id}/turns": READERS | SEAT,
    "POST /v1/relays/{relay_id}/turns": OWNERS | SEAT,
    "POST /v1/relays/{relay_id}/contract/preflight": OWNERS | SEAT,
    "PUT /v1/relays/{relay_id}/contract": OWNERS | SEAT,
    "GET /v1/relays/{relay_id}/contract": READERS | SEAT,
    "POST /v1/relays/{relay_id}/contract/review": OWNERS | SEAT,
    "GET /v1/relays/{relay_id}/contract/export": READERS | SEAT,
    "POST /v1/relays/{relay_id}/notes": OWNERS | SEAT,
    "POST /v1/relays/{relay_id}/concerns": OWNERS | SEAT,
    "POST /v1/relays/{relay_id}/concerns/{concern_id}/clear": OWNERS | SEAT,
    "GET /v1/workspace": READERS,
    "PUT /v1/workspace": OWNERS,
    "GET /v1/starting-points": READERS,
    "GET /v1/templates": READERS,
    "POST /v1/templates": OWNERS,
    "DELETE /v1/templates/{name}": OWNERS,
    "GET /v1/presets": READERS,
    "POST /v1/presets": OWNERS,
    "DELETE /v1/presets/{name}": OWNERS,
}

BODIES = {
    "fork": {"from": "gate"},
    "answers": {"answers": {"go": True}},
    "keys": {"text": "y"},
    "resize": {"rows": 30, "cols": 100},
    "invitations": {"seat": "agent_a"},
    "authorizations": {"deploy": True},
    "autopilot": {seat: {"cli": "codex", "cwd": "/no/such"} for seat in ("agent_a", "agent_b")},
    "turns": {"turn": 1, "message": "Mine."},
    "contract": contract(),
    "review": {"hash": "0" * 64, "accept": True},
    "notes": {"text": "Mine."},
    "concerns": {"text": "Mine."},
}
"""Sound ones, by the end of the path, so that a request gets as far as looking for its object."""

_FOR_AGENTS = (
    *("send_message", "read_messages", "search_messages", "list_channels", "join_channel"),
    *("leave_channel", "list_agents", "spawn_agent", "wait_for_result", "release_agent"),
    "submit_result",
)
_FOR_SEATS = (
    *("get_task", "wait_for_turn", "submit_turn", "preflight_contract", "submit_contract"),
    *("get_contract", "review_contract", "post_note", "raise_concern", "clear_concern"),
)
TOOLS = {
    **dict.fromkeys(_FOR_AGENTS, OWNERS | AGENT),
    **dict.fromkeys(_FOR_SEATS, OWNERS | SEAT),
    "create_relay": OWNERS,
}
