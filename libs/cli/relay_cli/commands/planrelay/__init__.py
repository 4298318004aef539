"""`relay planrelay`."""

from cyclopts import App, Group

from relay_cli.commands.planrelay import autopilot as building
from relay_cli.commands.planrelay import control as steering
from relay_cli.commands.planrelay import create as creating
from relay_cli.commands.planrelay import create as saving
from relay_cli.commands.planrelay import join as joining
from relay_cli.commands.planrelay import queries as looking

planrelay = App(
    name="planrelay",
    help="Have two agents agree on a contract, then build it.",
    version_flags=[],
)

for _title, _commands in {
    "Starting": (creating.create, joining.join, building.run),
    "Looking": (looking.list_relays, looking.show, looking.watch, looking.export),
    "Steering": (
        *(steering.note, steering.concern, steering.clear, steering.rounds, steering.invite),
        *(building.stop, steering.cancel),
    ),
    "After agreement": (steering.authorize, building.implement),
    "Templates and presets": (
        *(saving.templates, creating.save_template, saving.delete_template),
        *(saving.presets, saving.save_preset, saving.delete_preset),
    ),
}.items():
    _group = Group.create_ordered(_title)
    for _order, _command in enumerate(_commands):
        _name = "list" if _command is looking.list_relays else None
        planrelay.command(_command, name=_name, group=_group, sort_key=_order, version_flags=[])
