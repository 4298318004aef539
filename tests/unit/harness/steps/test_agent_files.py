import pytest

from relay_harness.steps.attempts.agent_files import AgentFile, BadFrontmatter, parse_agent_file

TOOLS = ("Read", "Bash(git diff:*, git log *)")
FIELDS = '"description": "Reviews.", "tools": ["Read", "Bash(git diff:*, git log *)"]'


def parsed(header):
    return parse_agent_file(f"---\n{header}\n---\nBe strict.\n")


@pytest.mark.parametrize(
    "head",
    [
        "---\ndescription: Reviews.\ntools: Read, Bash(git diff:*, git log *)\n---",
        "---\ndescription: Reviews.\ntools: Read Bash(git diff:*, git log *),\n---",
        "---\ndescription: >\n  Reviews.\ntools:\n- Read\n- Bash(git diff:*, git log *)\n---",
        '\n--- \n#\ndescription: "Reviews."\ntools: [Read, "Bash(git diff:*, git log *)"]\n--- ',
        f"---\n{{{FIELDS}}}\n---",
        f"---json\n{{\n\t{FIELDS}\n}}\n---",
        f"{{{FIELDS}}}",
        f'{{\n"hooks": {{\n}},\n{FIELDS}\n}}',
    ],
)
def test_each_way_to_write_frontmatter_reads_the_same(head):
    prompt = "Be strict.\n\n---\n\nkey: value\n{\n}"
    assert parse_agent_file(f"{head}\n\n{prompt}\n") == AgentFile(prompt, "Reviews.", tools=TOOLS)


@pytest.mark.parametrize("text", ["Be strict.", "---\n---\nBe strict.", "{}\nBe strict."])
def test_frontmatter_is_optional(text):
    assert parse_agent_file(text) == AgentFile("Be strict.")


@pytest.mark.parametrize(
    "description",
    [
        "Use when: a diff is ready. Examples: <example>user: 'Look'</example>",
        'Examples:\n\n<example>\nContext: a diff\nuser: "Look"\nassistant: "OK" then\n</example>',
        '"Strict" reviewer: finds faults',
        "[draft] Reviews",
        "@team's `reviewer`: 100%",
        "yes",
        "4.10",
    ],
)
def test_a_description_comes_as_written_even_if_it_is_not_yaml(description):
    agent = parsed(f"name: x\ndescription: {description}\n# note\ntools:\n  - Read\nmodel: haiku")
    assert agent == AgentFile("Be strict.", description, "haiku", ("Read",))


def test_an_indented_description_with_colons_is_folded():
    assert (
        parsed("description: Use when:\n  a diff: ready").description == "Use when: a diff: ready"
    )


def test_unknown_keys_may_hold_anything():
    header = "color: #f00\nsince: 2026-13-45\nhint: [a] [b]\nx: !tag y\nhooks:\n  a: [1]\nmodel: m"
    assert parsed(header) == AgentFile("Be strict.", model="m")


@pytest.mark.parametrize(
    ("value", "tools"), [("", None), ("*", None), ('"*"', None), ("[]", ()), ('""', ())]
)
def test_no_list_of_tools_means_all_and_an_empty_one_means_none(value, tools):
    assert parsed(f"tools: {value}").tools == tools


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n---\nname: x\nBe strict.", "line 2: The frontmatter never ends"),
        ("---\nname: x\ntools: [Read\nmodel: m\n---", "line 3: expected ',' or ']'"),
        ('---\nname: x\ndescription: "open\n---', "line 3: found unexpected end"),
        ("---\ndescription: [open\n---", "line 2: expected ',' or ']'"),
        ("---\ndescription: a: b\ntools:\n\t- Read\n---", "line 4: found character"),
        ("---\ndescription: a\ntools Read\nmodel: m\n---", "line 3: could not find expected ':'"),
        ("---\ndescription: a: <example>\ntools:Read\n---", "line 3: The frontmatter must hold"),
        ("---\nname: x\nmodel: \x1b\n---", "line 3: It holds a control character"),
        ("<!-- note -->\n---\nname: x\n---", "line 3: This is frontmatter, but"),
        ("tools: Read\n---\nBe strict.", "line 1: This is frontmatter, but"),
        ('```json\n{\n  "tools": []\n}\n```', "line 3: This is frontmatter, but"),
        ("\n", "line 1: The file is empty"),
        ("---\n- Read\n---", "line 2: The frontmatter must hold keys"),
        ("---\nname: x\ntools:\n  write: false\n---", "line 3: 'tools' must list names"),
        ("---\nmodel: [a]\n---", "line 2: 'model' must be text"),
        ("---\ntools: Read\ntools: Bash\n---", "line 3: 'tools' is given twice"),
        ('---\n{\n"model": "m"\n"tools": []\n}\n---', "line 4: Expecting ','"),
        ('---\n{"model": "m"}\ntools: Read\n---', "line 3: Text follows the JSON"),
        ('{\n"name": "x",\n"skills": [1]\n}', "line 3: 'skills' must list names"),
        pytest.param('{"a":' + "[" * 100_000, "line 1: The JSON is too big", id="deep"),
    ],
)
def test_a_fault_is_named_with_its_line(text, message):
    with pytest.raises(BadFrontmatter) as raised:
        parse_agent_file(text)
    assert str(raised.value).startswith(message)
