"""`relay planrelay`: the commands with which an owner has two agents agree on a contract.

Start at `create`. `join` redeems an invitation, `queries` reads a Relay, `control` steers it, and
`autopilot` has the stack run its agents. `discussion` prints a Relay.
"""

from collections.abc import Callable

from cyclopts import App, Group

from relay_cli.commands.planrelay import autopilot, control, create, join, queries

_COMMANDS_BY_GROUP: dict[str, tuple[Callable[..., object], ...]] = {
    "Starting": (create.create, join.join, autopilot.run),
    "Looking": (queries.list_relays, queries.show, queries.watch, queries.export),
    "Steering": (
        control.note,
        control.concern,
        control.clear,
        control.rounds,
        control.invite,
        autopilot.stop,
        control.cancel,
    ),
    "After agreement": (control.authorize, autopilot.implement),
    "Templates and presets": (
        create.templates,
        create.save_template,
        create.delete_template,
        create.presets,
        create.save_preset,
        create.delete_preset,
    ),
}


def _create_app() -> App:
    app = App(
        name="planrelay",
        help="Have two agents agree on a contract, then build it.",
        version_flags=[],
    )
    for title, commands in _COMMANDS_BY_GROUP.items():
        group = Group.create_ordered(title)
        for order, command in enumerate(commands):
            name = "list" if command is queries.list_relays else None
            app.command(command, name=name, group=group, sort_key=order, version_flags=[])
    return app


planrelay = _create_app()
