"""Runs the Python validators of a flow's Pydantic types on behalf of the deciders.

No service imports a flow. So a decider defers a `RunValidators` request, and a process that has
imported the flow answers it with `apply_validators`.
"""

from typing import TYPE_CHECKING

from relay_flows import ids
from relay_flows.schemas.json_schema import value_faults
from relay_flows.schemas.value_type import ValueType, invalid_input_error
from relay_proto import jsontext
from relay_proto.content import Content
from relay_proto.decider import result_of
from relay_proto.errors import InvalidInput
from relay_proto.faults import Fault
from relay_proto.runs.commands import RunValidators, ValidationResult
from relay_proto.runs.failures import StepFailureError
from relay_proto.runs.flow import FlowSpec
from relay_proto.runs.values import EnvSource, RunOptions, ValidatorsRef

if TYPE_CHECKING:
    from relay_flows.definition import Flow

NO_FOLDER_MESSAGE = (
    "The flow has Pydantic validators, which run from a copy of its folder, and it has none. "
    "Define it as `flow` in a flow.py that no ignore file lists, and pass that folder as the flow "
    "or as flow_dir."
)


def validators_of(
    spec: FlowSpec,
    step_id: str | None,
    run_id: str,
    bundle: Content | None,
    options: RunOptions,
    env_source: EnvSource,
) -> ValidatorsRef | None:
    """Return where the validators of a step's output are, or None if it has none.

    With no `step_id`, do the same for the run's input.
    """
    path = step_id and ids.path_of(step_id)
    if not spec.code:
        return None
    has_validators = path in spec.code.outputs if path else spec.code.input
    if not has_validators:
        return None
    return ValidatorsRef(
        run_id=run_id,
        step=path,
        code=spec.code,
        bundle=bundle and bundle.detached(),
        pool=options.pool,
        cwd=options.cwd,
        env_source=env_source,
    )


def output_faults(validators: ValidatorsRef | None, value_json: str, under: str) -> list[Fault]:
    """Return what the validators refuse in a step's output. May raise `WorkDeferred`."""
    if not validators:
        return []
    return validation_faults(
        result_of(RunValidators(validators=validators, value=value_json)), under
    )


def validation_faults(validated: ValidationResult, under: str) -> list[Fault]:
    """Return the faults, or raise `StepFailureError` if the validators could not judge."""
    if validated.problem:
        raise StepFailureError(validated.problem)
    return [
        Fault(path=under + fault.path.removeprefix("$"), message=fault.message)
        for fault in validated.faults
    ]


def validated_input(spec: FlowSpec, validators: ValidatorsRef | None, given: Content) -> Content:
    """Return the input as the flow's type converts it, or refuse it. May raise `WorkDeferred`."""
    if not validators or (validators.code.input == "plain" and _needs_no_change(spec, given)):
        return given
    validated = result_of(RunValidators(validators=validators, value=given.data.decode()))
    if validated.problem:
        raise InvalidInput(f"The input cannot be checked. {validated.problem}")
    if validated.input is None:
        raise invalid_input_error(list(validated.faults))
    return Content.of(validated.input.encode())


def _needs_no_change(spec: FlowSpec, given: Content) -> bool:
    """Return whether an input fits its schema with no unknown field, so its type need not run."""
    input_type = ValueType(spec.input or {})
    value = input_type.with_defaults(given.value)
    if (
        input_type.fields
        and isinstance(value, dict)
        and not value.keys() <= input_type.fields.keys()
    ):
        return False
    return not value_faults(value, input_type.schema, "input")


def apply_validators(flow: "Flow", request: RunValidators) -> ValidationResult:
    """Run the validators in this process. Errors other than refusals go to the caller."""
    path = request.validators.step
    value_type = dict(flow.output_types()).get(path) if path else flow.input_type
    if not value_type or not value_type.adapter:
        owner = f"the output of {path!r}" if path else "its input"
        return ValidationResult(
            problem=f"The flow in {request.validators.code.file} has no Pydantic type for {owner}. "
            "Name the file that defines the flow with flow_path."
        )
    if request.value is None:
        return ValidationResult()
    if path:
        return ValidationResult(faults=tuple(value_type.refusals(request.value)))
    try:
        return ValidationResult(
            input=value_type.to_input_json(jsontext.DECODER.decode(request.value))
        )
    except InvalidInput as refusal:
        return ValidationResult(faults=refusal.faults)
