"""The rounds. Models agree too early, so each goal asks for evidence and for an objection."""

from relay_proto.planrelay.views import Round

_GOALS = {
    "Discover": (
        "Read the code in your own repository that this change touches. Report what is there "
        "today, with file paths: the interfaces, their users, and the limits that the other agent "
        "cannot see. Ask what you cannot find out yourself. Do not settle on a design yet."
    ),
    "Contract": (
        "Propose the exact interface, or correct the one on the table: names, types, optional "
        "fields, errors, and an example. Check each part against your own code, and say which "
        "part would be hardest for your side to build."
    ),
    "Risks": (
        "Find how this fails on your side: data and clients that exist already, the order of "
        "rollout and rollback, retries, empty and huge inputs, security. Search your repository "
        "for the callers and tests that would break, and name them."
    ),
    "Challenge": (
        "Try to break the proposal. Walk one real case through your own code, end to end. State "
        "your strongest objection, with the file that shows it and the change that would meet it. "
        "If you find none, say what you checked. Agreeing to be polite helps nobody."
    ),
    "Converge": (
        "Answer what is open, and state the decision on each requirement, with who builds what in "
        "which order. Report `converged` only if you could build your side now with no guess about "
        "the other. Otherwise say exactly what is still missing."
    ),
}


def round_of(turn: int) -> Round:
    number = (turn + 1) // 2
    name = list(_GOALS)[min(number, len(_GOALS)) - 1]
    return Round(number=number, name=name, goal=_GOALS[name])
