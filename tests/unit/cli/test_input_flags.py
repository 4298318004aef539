import shlex
from typing import Literal

import pytest
from pydantic import BaseModel

from relay import InvalidInput
from relay_cli.commands.runs.input_flags import read_input
from relay_flows.schemas.value_type import ValueType


class Owner(BaseModel):
    name: str


class Input(BaseModel):
    topic: str = ""
    max_words: int | None = None
    loud: bool = False
    tone: Literal["1", "dry"] = "dry"
    sizes: list[int] = []
    owner: Owner | None = None


TYPED = ValueType.of(Input)


@pytest.mark.parametrize(
    ("words", "value"),
    [
        ("--topic 007 --tone 1", {"topic": "007", "tone": "1"}),
        ("--topic=--a=b", {"topic": "--a=b"}),
        ("--topic ''", {"topic": ""}),
        ("--max-words -5", {"max_words": -5}),
        ("--max_words null", {"max_words": None}),
        ("--loud --topic x", {"loud": True, "topic": "x"}),
        ("--no-loud", {"loud": False}),
        ("--loud No", {"loud": False}),
        ("--sizes 1 --sizes [2,3]", {"sizes": [1, 2, 3]}),
        ("""--owner '{"name": "é"}'""", {"owner": {"name": "é"}}),
    ],
)
def test_a_flag_takes_the_type_of_its_field(words, value):
    assert read_input(None, shlex.split(words), TYPED) == value


@pytest.mark.parametrize(
    ("whole", "words", "said"),
    [
        (None, "--topc x", "Did you mean '--topic'"),
        (None, "--topic", "Give a value"),
        (None, "--topic two words", "Quote a value"),
        ("in.json", "", "For a file, use @"),
        ("@absent.json", "", "Cannot read"),
        ("@~no-such-user/in.json", "", "Cannot read"),
        ("[]", "--loud", "Give an object"),
    ],
)
def test_a_mistake_gets_the_next_step(whole, words, said):
    with pytest.raises(InvalidInput, match=said):
        read_input(whole, words.split(), TYPED)


def test_a_bom_crlf_and_accents_in_an_input_file_change_nothing(tmp_path):
    (tmp_path / "in.json").write_bytes('\ufeff{\r\n"topic": "Café"\r\n}\r\n'.encode())
    assert read_input(f"@{tmp_path}/in.json", [], TYPED) == {"topic": "Café"}
