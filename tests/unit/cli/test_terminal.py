import json

import pytest

from relay.runs.narration import format_cost
from relay_cli.terminal import format_duration, plain_text, print_json
from relay_proto.spend import UNKNOWN_SPEND, Spend, SpendTotal


def test_colours_are_dropped_and_other_controls_are_spelt_out():
    assert (
        plain_text("\x1b[31mé\x1b[0m\t\x1b[2J\x9b\0\ud800\r\n") == "é\t\\x1b[2J\\x9b\\x00\\ud800\n"
    )


def test_json_holds_no_raw_control_and_loses_nothing(capsys):
    print_json(value := ["é \x1b \x7f \x9b \ud800"])
    printed = capsys.readouterr().out
    assert json.loads(printed) == value
    assert printed.replace("\n", "").isprintable()


@pytest.mark.parametrize(("duration", "text"), [(1.26, "1.3s"), (61, "1m 01s"), (3660, "1h 01m")])
def test_durations_are_short(duration, text):
    assert format_duration(duration) == text


def test_an_unknown_cost_never_reads_as_zero():
    guess = Spend(model="m", cost_usd=0.0008, estimated=True)
    assert format_cost(SpendTotal.of([UNKNOWN_SPEND])) == "unknown"
    assert format_cost(SpendTotal.of([UNKNOWN_SPEND, guess])) == "~$0.0008+"
