"""Works a launch rule out for one case on one device. Needs no compiler."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from harness.cexpr.expr import Expression, ExpressionError, excerpt
from harness.launch.arguments import NO_SIGNATURE, NULL_NAMES, check_takes_tensor_map, convert_argument
from harness.launch.constants import unreadable
from harness.launch.limits import check_launch, require_hopper
from harness.launch.ptx_entries import read_entries
from harness.launch.rule import LaunchStep, Rule, ZeroStep, read_rule
from harness.launch.tensor_maps import plan_tensor_map
from harness.model.artifact import VOID, Artifact, Kernel
from harness.model.buffers import Buffer, Scalars
from harness.model.device import DeviceInfo
from harness.model.errors import LaunchRuleError
from harness.model.plan import Argument, Dim3, Launch, Plan, Pointer, StructValue, TensorMap, Zero
from harness.task.signature import Signature, parse_signature


def plan_launches(
    artifact: Artifact,
    scalars: Scalars,
    buffers: Sequence[Buffer],
    device: DeviceInfo,
    signature: str | None = None,
) -> Plan:
    """Turn a compiled candidate's launch rule into the plan for one case on one device.

    The task's `signature` is needed only where it has structs, vectors or stated types.
    Raises `LaunchRuleError`, whose message may quote the case's values.
    """
    rule = read_rule(artifact.source)
    if rule.problems:
        raise LaunchRuleError(*rule.problems[0])
    types = parse_signature(signature) if signature else NO_SIGNATURE
    return _Planner(artifact, rule, scalars, buffers, device, types).plan()


@contextmanager
def _on_line(line: int, subject: str = "") -> Iterator[None]:
    """Give an error raised inside this line number and opening words, unless it already has a line."""
    try:
        yield
    except (LaunchRuleError, ExpressionError) as error:
        if isinstance(error, LaunchRuleError) and error.line:
            raise
        raise LaunchRuleError(f"{subject}{error}", line) from None


class _Planner:
    def __init__(
        self,
        artifact: Artifact,
        rule: Rule,
        scalars: Scalars,
        buffers: Sequence[Buffer],
        device: DeviceInfo,
        signature: Signature,
    ) -> None:
        self.signature = signature
        self.artifact = artifact
        self.rule = rule
        self.device = device
        self.buffers = {buffer.name: buffer for buffer in buffers}
        self.numbers: Mapping[str, int | float] = {"sm_count": device.sm_count, **scalars}
        self.pointees = {buffer.name: buffer.dtype for buffer in buffers} | dict.fromkeys(
            rule.workspaces, VOID
        )
        self.workspace_sizes: dict[str, int] = {}
        self.may_skip = any(buffer.count == 0 for buffer in buffers)
        """Whether the case has an empty buffer. A launch with an empty grid is then left out."""

    def plan(self) -> Plan:
        self.check_names()
        self.workspace_sizes = self.workspaces()
        steps: list[Launch | Zero] = []
        for step in self.rule.steps:
            with _on_line(step.line):
                if step.condition is not None and not self.value(step.condition):
                    continue
                if isinstance(step, ZeroStep):
                    steps.append(self.zero(step))
                elif not self.may_skip or all(map(self.value, step.grid)):
                    steps.append(self.launch(step))
        if not self.may_skip and not any(isinstance(step, Launch) for step in steps):
            raise LaunchRuleError(
                "No @launch applies to this case: every `if` is false. Add a launch for the other shapes.",
                self.rule.launches[0].line,
            )
        return Plan(steps=tuple(steps), workspaces=self.workspace_sizes)

    def check_names(self) -> None:
        """Refuse a workspace, tensor map or constant whose name already means something else."""
        taken = dict.fromkeys(self.numbers, "a scalar") | dict.fromkeys(self.buffers, "a buffer")
        taken |= dict.fromkeys(self.signature.structs, "a struct")
        taken |= dict.fromkeys(("sm_count", *NULL_NAMES), "a built-in name")
        own = [("workspace", name, workspace.line) for name, workspace in self.rule.workspaces.items()]
        own += [("tensor map", name, each.line) for name, each in self.rule.tensor_maps.items()]
        own += [("constant", name, line) for name, line in self.rule.constants.items()]
        for kind, name, line in own:
            if name in taken:
                raise LaunchRuleError(
                    f"`{name}` is both a {kind} and {taken[name]}. Rename the {kind}.", line
                )
            taken[name] = f"a {kind}"

    def check_scope(self, expression: Expression) -> None:
        """Refuse an expression that uses a constant declared inside braces."""
        for name in sorted(expression.names & self.rule.local_constants.keys()):
            if name not in self.numbers and name not in self.pointees:
                line = self.rule.local_constants[name]
                raise LaunchRuleError(unreadable(name, line, "it is declared inside braces"))

    def value(self, expression: Expression) -> int | float:
        self.check_scope(expression)
        return expression.evaluate(self.numbers)

    def integer(self, expression: Expression, what: str) -> int:
        value = self.value(expression)
        if isinstance(value, float):
            raise LaunchRuleError(
                f"{what}, `{excerpt(expression.text)}`, is not an integer. Use ceil_div, or cast with (int)."
            )
        return value

    def workspaces(self) -> dict[str, int]:
        sizes: dict[str, int] = {}
        free = self.device.memory_bytes - sum(buffer.span_bytes for buffer in self.buffers.values())
        for name, workspace in self.rule.workspaces.items():
            with _on_line(workspace.line):
                size = self.integer(workspace.size, f"The size of workspace `{name}`")
                if size < 0:
                    raise LaunchRuleError(f"Workspace `{name}` has {size} bytes. A size cannot be negative.")
                # Where the buffers alone are too large, the case is refused and the kernel is not to blame.
                if size > free >= 0:
                    raise LaunchRuleError(
                        f"Workspace `{name}` needs {size} bytes, but {free} of the device's "
                        f"{self.device.memory_bytes} are left beside the other buffers. Make it smaller."
                    )
            free -= size
            # A case that does not use a workspace may size it to nothing, and it still needs an address.
            sizes[name] = max(size, 1)
        return sizes

    def zero(self, step: ZeroStep) -> Zero:
        outputs = [name for name, buffer in self.buffers.items() if buffer.direction == "output"]
        allowed = [*outputs, *self.rule.workspaces]
        if step.name not in allowed:
            buffer = self.buffers.get(step.name)
            what = f"an {buffer.direction}, whose values the task gives" if buffer else "unknown"
            raise LaunchRuleError(
                f"@zero cannot clear `{step.name}`: it is {what}. "
                f"Name an output or a workspace ({', '.join(allowed) or 'there is none'})."
            )
        return Zero(name=step.name)

    def launch(self, step: LaunchStep) -> Launch:
        kernel = self.artifact.kernels[step.kernel]
        entry = None if kernel.tile_threads else read_entries(self.artifact.ptx).get(kernel.symbol)
        cluster = self.dimensions("cluster", step.cluster, self.device.max_grid) if step.cluster else None
        launch = Launch(
            kernel=step.kernel,
            grid=self.dimensions("grid", step.grid, self.device.max_grid),
            block=self.dimensions("block", step.block, self.device.max_block),
            shared_bytes=self.integer(step.shared_bytes, "The shared memory size"),
            args=self.arguments(step, kernel),
            cooperative=step.cooperative,
            cluster=cluster or (entry.cluster if entry else None),
            line=step.line,
        )
        check_launch(launch, kernel, entry, self.device)
        return launch

    def dimensions(self, what: str, expressions: Sequence[Expression], limits: Dim3) -> Dim3:
        sizes = [1, 1, 1]
        for axis, expression in enumerate(expressions):
            name = f"{what}.{'xyz'[axis]}"
            sizes[axis] = size = self.integer(expression, name)
            if size < 1:
                raise LaunchRuleError(
                    f"{name} is {size}, but must be at least 1. Round up with ceil_div, "
                    "or skip this launch with `if cond`."
                )
            if size > limits[axis]:
                raise LaunchRuleError(
                    f"{name} is {size}, over the device's limit of {limits[axis]}. "
                    "Use another axis, or loop inside the kernel."
                )
        return sizes[0], sizes[1], sizes[2]

    def arguments(self, step: LaunchStep, kernel: Kernel) -> tuple[Argument, ...]:
        if mismatch := count_mismatch(step, kernel):
            raise LaunchRuleError(mismatch)
        converted: list[Argument] = []
        for index, (argument, parameter) in enumerate(zip(step.arguments, kernel.parameters, strict=True), 1):
            self.check_scope(argument.expression)
            with _on_line(step.line, f"Argument {index} of {step.kernel}, `{excerpt(argument.text)}`: "):
                if argument.expression.text in self.rule.tensor_maps:
                    check_takes_tensor_map(argument, parameter)
                    converted.append(self.tensor_map(argument.expression.text))
                else:
                    converted.append(
                        convert_argument(argument, parameter, self.numbers, self.pointees, self.signature)
                    )
                    self.check_offsets(converted[-1])
        return tuple(converted)

    def check_offsets(self, argument: Argument) -> None:
        """Refuse a pointer that is moved out of its buffer. As in C, it may point just past the end."""
        for pointer in argument.pointers.values() if isinstance(argument, StructValue) else [argument]:
            if isinstance(pointer, Pointer):
                buffer = self.buffers.get(pointer.name)
                size = buffer.span_bytes if buffer else self.workspace_sizes[pointer.name]
                if not 0 <= pointer.offset <= size:
                    raise LaunchRuleError(
                        f"it points {pointer.offset} bytes from the start of `{pointer.name}`, which has {size}. "
                        "An offset counts elements of the pointer's type."
                    )

    def tensor_map(self, name: str) -> TensorMap:
        rule = self.rule.tensor_maps[name]
        with _on_line(rule.line, f"Tensor map `{name}`: "):
            require_hopper("Tensor maps", self.device)
            if rule.buffer not in self.pointees:
                raise LaunchRuleError(f"there is no `{rule.buffer}`. Name one of {', '.join(self.pointees)}.")
            buffer = self.buffers.get(rule.buffer) or Buffer(
                name=rule.buffer, dtype="uint8", shape=(self.workspace_sizes[rule.buffer],)
            )
            return plan_tensor_map(rule, buffer, self.integer, self.device.max_shared_bytes_per_block)


def count_mismatch(step: LaunchStep, kernel: Kernel) -> str | None:
    """Return a message if the launch passes the wrong number of arguments, or else None."""
    if len(step.arguments) == len(kernel.parameters):
        return None
    return (
        f"{step.kernel} has {len(kernel.parameters)} parameters, but this @launch passes "
        f"{len(step.arguments)}. Pass one argument for each, default values included."
    )
