"""Run with `pytest`. It needs no server and no network, and calls no model."""

import asyncio
import json
from pathlib import Path

from relay import ProviderRegistry, create_orchestrator
from relay.testing import InvocationResponse, MockProvider

FLOW = Path(__file__).parent
CHECK = 'echo "got $(cat answer)"; test "$(cat answer)" = 42'


def fix_tests(tmp_path, guesses, command=CHECK):
    """Run the flow, and return the run and the prompts that the agent got.

    The mock agent writes the next guess in each round. At a guess of None, it says it is stuck.
    """
    project = tmp_path / "project"
    project.mkdir()
    (project / "answer").write_text("0")
    prompts = []

    def fix(request, context):
        guess = guesses[len(prompts)]
        prompts.append(request.prompt)
        (context.cwd / "answer").write_text(str(guess))
        notes = {"cause": f"Guessed {guess}", "changes": [], "ruled_out": []}
        return InvocationResponse(text=json.dumps({**notes, "stuck": guess is None}))

    providers = ProviderRegistry()
    providers.register(MockProvider({"fix": fix}))
    relay = create_orchestrator(providers=providers, run_dir=tmp_path / "runs")
    run = asyncio.run(relay.run(FLOW, {"command": command}, cwd=project, flag_provider="mock"))
    return run, prompts


def test_each_round_sees_the_last_failure_until_the_tests_pass(tmp_path):
    run, (first, second) = fix_tests(tmp_path, [41, 42])

    assert run.status == "succeeded", run.error
    assert "got 0" in first
    assert "got 41" in second
    assert "Guessed 41" in second


def test_tests_that_pass_call_no_agent(tmp_path):
    run, prompts = fix_tests(tmp_path, [], command="true")

    assert (run.message, prompts) == ("The tests pass already.", [])


def test_a_mistyped_command_calls_no_agent(tmp_path):
    run, prompts = fix_tests(tmp_path, [], command="./no-such-runner")

    assert "Correct --command" in run.error.message
    assert prompts == []


def test_an_agent_that_is_stuck_ends_the_run(tmp_path):
    run, prompts = fix_tests(tmp_path, [None])

    assert (run.status, run.exit_code, len(prompts)) == ("failed", 1, 1)


def test_the_rounds_run_out(tmp_path):
    run, prompts = fix_tests(tmp_path, range(10))

    assert (run.error.code, len(prompts)) == ("LOOP_EXHAUSTED", 5)
