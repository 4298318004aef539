import pytest
from cyclopts import CycloptsError

from relay_cli.main import create_app, usage_error


@pytest.mark.parametrize(
    ("typed", "said"),
    [
        ("send Ada please go on", "It cannot use: go on. Quote a text that has spaces"),
        ("show", "RUN is missing. See `relay show --help`."),
        ("hook add github", "--kind is missing. See `relay hook add --help`."),
        ("emit ci.passed --data", "--data requires an argument."),
        ("stop", 'Did you mean "cancel", "release", or "down"?'),
    ],
)
def test_a_wrong_command_line_is_told_what_to_change(typed, said):
    words = typed.split()
    with pytest.raises(CycloptsError) as refused:
        create_app(words[0]).parse_args(words, exit_on_error=False, print_error=False)
    assert said in str(usage_error(refused.value))
