"""Expresses a `permission_mode` and a step's `tools` as rules for Gemini's policy engine.

`setup.py` writes the resulting policy file into Gemini's home.
"""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import tomlkit

from relay_harness.providers.base import InvocationRequest

PolicyRule = Mapping[str, Any]

PERMISSION_MODES = {"read-only": "default", "edit": "auto_edit", "full": "yolo"}
"""Gemini's name for each of Relay's permission modes."""
SHELL = "run_shell_command"
EDIT_TOOLS = ("write_file", "replace")
GUARDED_TOOLS = (*EDIT_TOOLS, SHELL, "web_fetch", "activate_skill")
"""The tools that a read-only step may not use."""
SUBAGENT_TOOL = "invoke_agent"
ALIASES = {
    "Read": "read_file",
    "Glob": "glob",
    "Grep": "grep_search",
    "LS": "list_directory",
    "Write": "write_file",
    "Edit": "replace",
    "Bash": SHELL,
    "Skill": "activate_skill",
    "WebFetch": "web_fetch",
    "WebSearch": "google_web_search",
    "Agent": SUBAGENT_TOOL,
}
"""Gemini's tools by Claude's names for them, so that one flow runs on both."""

# Priorities of rules. Within the user's tier, the highest wins. What `tools.core` allows has 250.
WITHHELD = 901
ON_OFFER = 902
LISTED = 903
USERS_QUESTION = 997
RELAYS_SERVER = 998
USERS_DENIAL = 999


def rule_for(tool: str) -> PolicyRule | None:
    """Return what an entry of `tools` matches, or None if Gemini cannot allow exactly that."""
    name, bracket, rest = tool.partition("(")
    name = ALIASES.get(name, name)
    if name not in ALIASES.values():
        return None
    if not bracket:
        return {"toolName": name}
    match = re.fullmatch(r"([^*]+?)([ :]\*)?\)", rest)
    if name != SHELL or not match:
        return None
    command, any_arguments = match.groups()
    if any_arguments:
        return {"toolName": SHELL, "commandPrefix": command}
    # Gemini matches from just after the opening quote of the command's JSON.
    return {
        "toolName": SHELL,
        "commandRegex": re.escape(json.dumps(command, ensure_ascii=False)[1:]),
    }


def _listed_rules(request: InvocationRequest) -> list[PolicyRule]:
    return [rule for tool in request.tools if (rule := rule_for(tool))]


def withheld_tools(request: InvocationRequest) -> list[str]:
    """Return the guarded tools that neither the mode nor an entry of `tools` allows in full."""
    by_mode = {"read-only": (), "edit": EDIT_TOOLS, "full": GUARDED_TOOLS}[request.permission_mode]
    rules = _listed_rules(request)
    return [
        tool for tool in GUARDED_TOOLS if tool not in by_mode and {"toolName": tool} not in rules
    ]


def may_run_commands(request: InvocationRequest) -> bool:
    """Return whether the mode or an entry of `tools` allows any shell command."""
    if request.permission_mode == "full":
        return True
    return any(rule["toolName"] == SHELL for rule in _listed_rules(request))


def policy_file(
    request: InvocationRequest,
    users_rules: Iterable[PolicyRule],
    *,
    core: Sequence[str] | None = None,
    is_an_agent: bool = False,
) -> str:
    """Return the text of a policy file. It keeps those of the user's rules that deny or ask.

    `core` is the setting `tools.core`. Under a permission mode nobody can be asked, so a rule that
    asks becomes a denial.
    """
    allow = {"decision": "allow"}
    deny = {"decision": "deny"}
    allowed = [
        narrowed for rule in _listed_rules(request) for narrowed in _limit_to_core_tools(core, rule)
    ]
    rules: list[PolicyRule] = [{**rule, **allow, "priority": LISTED} for rule in allowed]
    for tool in withheld_tools(request):
        rules.append({"toolName": tool, **deny, "priority": WITHHELD})
        # Gemini hides a tool that is always denied, and the step would then succeed with its work
        # not done. An exception that matches nothing keeps it on offer, so that the denial shows.
        rules.append({"toolName": tool, "argsPattern": "^$", **allow, "priority": ON_OFFER})
    if request.permission_mode != "full":  # What a subagent is denied does not show in the events.
        rules.append({"toolName": SUBAGENT_TOOL, **deny, "priority": WITHHELD})
    if is_an_agent:  # Relay's server is the agent's only MCP server.
        rules.append({"toolName": "*", "mcpName": "*", **allow, "priority": RELAYS_SERVER})
    for rule in users_rules:
        if rule.get("decision") == "deny":
            rules.append({**rule, "priority": USERS_DENIAL})
        elif rule.get("decision") == "ask_user":
            rules.append({**rule, **deny, "priority": USERS_QUESTION})
    return tomlkit.dumps({"rule": rules}) if rules else ""


def _limit_to_core_tools(core: Sequence[str] | None, rule: PolicyRule) -> list[PolicyRule]:
    """Limit a listed shell command to those that `tools.core` names."""
    if core is None or rule["toolName"] != SHELL:
        return [rule]
    entries = [re.fullmatch(rf"(?:{SHELL}|ShellTool)(?:\((.*)\))?", entry) for entry in core]
    prefixes = [entry[1] for entry in entries if entry]
    command = rule.get("commandPrefix") or re.sub(r"\\(.)", r"\1", rule.get("commandRegex", ""))
    if any(
        prefix is None or _starts_with_words(command.removesuffix('"'), prefix)
        for prefix in prefixes
    ):
        return [rule]
    return [
        {**rule, "commandPrefix": prefix}
        for prefix in prefixes
        if not command or _starts_with_words(prefix, command)
    ]


def _starts_with_words(command: str, prefix: str) -> bool:
    return f"{command} ".startswith(f"{prefix} ")
