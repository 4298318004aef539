"""Shows the questions of an `ask` step in a terminal, and reads the user's answers."""

import shlex
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from rich.console import Console

from relay.runs import narration
from relay_cli.commands.runs.input_flags import BOOLEAN_WORDS
from relay_cli.terminal import err, plain_text
from relay_proto import jsontext
from relay_proto.runs.step_options import Question
from relay_proto.runs.views import OpenAsk, RunDetails

SHOWN_ASKS = 5
_HINTS = {
    "confirm": "y/n",
    "select": "one, by number or name",
    "multiselect": "any, with commas, or - for none",
    "multiline": "end with a line that holds only a dot",
    "number": "a number",
}
_SAMPLE_ANSWERS = {"confirm": True, "number": 0, "text": "...", "multiline": "..."}


def can_prompt() -> bool:
    """Return whether a person is there to answer: both stdin and stderr are terminals."""
    return sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty()


def print_open_asks(run: RunDetails, console: Console) -> None:
    """Print a run's open questions, each with a `relay answer` command to copy and edit."""
    for ask in run.asks[:SHOWN_ASKS]:
        _print_ask_heading(ask, console)
        for question in ask.questions:
            kind = " | ".join(question.options) or question.kind
            console.print(
                plain_text(f"  {question.id}: {question.label} ({kind}){_default_suffix(question)}")
            )
        words = ["relay", "answer", run.run_id]
        if len(run.asks) > 1:
            words += ["--step", ask.step]
        sample = jsontext.dump(
            {question.id: _sample_answer(question) for question in ask.questions}
        )
        console.print(plain_text(f"Answer it:  {shlex.join([*words, '--answers', sample])}"))
    if more := run.asks[SHOWN_ASKS:]:
        console.print(f"{len(more)} more are open. `relay show {run.run_id} --json` has them all.")


def prompt_for_answers(ask: OpenAsk) -> dict[str, Any]:
    """Ask each question in turn, and return the answers by question id.

    Raises `EOFError` or `KeyboardInterrupt` if the person leaves.
    """
    _print_ask_heading(ask, err)
    with _interruptible():
        return {question.id: _prompt_until_valid(question) for question in ask.questions}


def parse_answer(question: Question, text: str) -> Any:
    """Parse typed text as an answer. What does not parse stays text, and is then refused."""
    word = text.strip()
    if not word and question.default is not None:
        return question.default
    match question.kind:
        case "confirm":
            return (BOOLEAN_WORDS | {"y": True, "n": False}).get(word.lower(), word)
        case "select":
            return _choose_option(word, question.options)
        case "multiselect" if word in question.options:
            return [word]
        case "multiselect":
            parts = [] if word == "-" else word.split(",")
            return [
                _choose_option(part.strip(), question.options) for part in parts if part.strip()
            ]
        case "number":
            with suppress(ValueError):
                return jsontext.parse(word)
    return text


def _prompt_until_valid(question: Question) -> Any:
    hint = f" ({_HINTS[question.kind]})" if question.kind in _HINTS else ""
    err.print(plain_text(f"{question.label}{hint}{_default_suffix(question)}"), style="bold")
    for number, option in enumerate(question.options, start=1):
        err.print(plain_text(f"  {number}. {option}"))
    while True:
        text = "\n".join(iter(_read_line, ".")) if question.kind == "multiline" else _read_line()
        answer = parse_answer(question, text)
        problem = question.problem(answer)
        if not problem:
            return answer
        err.print(
            plain_text("Give y or n." if question.kind == "confirm" else problem), style="red"
        )


def _read_line() -> str:
    err.print("> ", end="")
    if not (line := sys.stdin.buffer.readline()):
        raise EOFError
    return line.decode(sys.stdin.encoding, "replace").rstrip("\r\n")


def _choose_option(word: str, options: Sequence[str]) -> str:
    """Return the option that `word` gives by name or by number, or else `word` itself."""
    by_number = {str(number): option for number, option in enumerate(options, start=1)}
    return word if word in options else by_number.get(word, word)


def _print_ask_heading(ask: OpenAsk, console: Console) -> None:
    until = f", until {narration.format_time(ask.until)}" if ask.until else ""
    console.print(f"\n{ask.step} asks{until}:", style="yellow")
    if ask.message:
        console.print(plain_text(ask.message.rstrip()))


def _default_suffix(question: Question) -> str:
    return "" if question.default is None else f" [default: {jsontext.dump(question.default)}]"


def _sample_answer(question: Question) -> Any:
    if question.default is not None:
        return question.default
    if question.kind == "select":
        return question.options[0]
    return _SAMPLE_ANSWERS.get(question.kind, question.options[:1])


@contextmanager
def _interruptible() -> Iterator[None]:
    """Let Ctrl-C raise. Under asyncio it only cancels the task, which a blocked read never sees."""
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous_handler)
