"""A secret that is printed in two parts, with a reader or a save in between."""

from relay import AgentRelay
from tests.support.bots import SECONDS, soon
from tests.support.stacks import eventually, flow_of, result_of, sh, start_run, until

FIRST, SECOND = "first-half-", "second-half"
ENV = {"MY_TOKEN": FIRST + SECOND}
IN_TWO_PARTS = f"printf 'it is %s' {FIRST}; {until('go')}; echo {SECOND}."
WHOLLY_MASKED = f"it is {'*' * len(FIRST + SECOND)}."


def test_a_steps_output_shows_no_part_of_it(relay, tmp_path):
    run_id = start_run(flow_of(say=sh(IN_TWO_PARTS)), env=ENV)

    def output():
        return relay.run("logs", run_id, "say").stdout

    try:
        meanwhile = eventually(lambda: "it is" in (text := output()) and text)
    finally:
        (tmp_path / "go").touch()
    assert FIRST not in meanwhile
    assert result_of(run_id).status == "succeeded"
    assert WHOLLY_MASKED in output()


async def test_an_agents_stored_output_shows_no_part_of_it(relay, tmp_path):
    command = ["sh", "-c", f"{IN_TWO_PARTS}; printf 'the end is fir'"]
    async with AgentRelay(harnesses={"teller": {"command": command}}) as team:
        teller = await team.spawn_agent(cli="teller", env=ENV)

        async def has_begun():
            return "it is" in await teller.output()  # This saves what has been printed.

        await soon(has_begun)
        (tmp_path / "go").touch()
        await teller.wait_for_exit(SECONDS)
        assert await teller.output() == f"{WHOLLY_MASKED}\r\nthe end is fir"
