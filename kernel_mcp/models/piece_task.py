"""Writes a captured piece as a task, and has it checked as `init` checks any other."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from harness.referee import Referee
from harness.task.tensors import from_tensor
from kernel_mcp.drafting.draft import Draft, DraftBuffer, DraftCase
from kernel_mcp.drafting.importers.pytorch_tasks import PUBLIC, Baseline, add_baseline, c_type
from kernel_mcp.drafting.make import Made, make_task
from kernel_mcp.drafting.options import InitOptions
from kernel_mcp.models.capture import Captured, Seen
from kernel_mcp.models.patch_runtime import fingerprint
from kernel_mcp.models.record import Binding

PIECE_FILE = f"{PUBLIC}/piece.py"
_MOST_SCORED = 3
_MOST_OTHERS = 4
_ALIGNMENT = 16
"""A model's tensors may be views that start anywhere in a larger one."""

_REFERENCE = '''"""The piece's own operators. Given float64 tensors, it keeps every step in float64."""

import torch
from public.piece import forward
from torch.utils._pytree import tree_map_only


class Wide(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        args, kwargs = tree_map_only(
            torch.dtype, lambda dtype: torch.float64 if dtype.is_floating_point else dtype, (args, kwargs or {{}})
        )
        return func(*args, **kwargs)


def reference({names}):
    if all(each.dtype != torch.float64 for each in [{names}]):
        return forward({names})
    with Wide():
        return forward({names})
'''
_BASELINES: dict[Baseline, str] = {
    "eager": '''"""PyTorch, eager"""

import torch
from piece import forward


def run({names}):
    return forward({names})
''',
    "compile": '''"""torch.compile"""

import torch
from piece import forward

compiled = torch.compile(forward, dynamic=False)


def run({names}):
    return compiled({names})
''',
    "vendor": '''"""PyTorch, eager"""

import torch  # It is given tensors of the library that it imports.
from public.piece import forward


def vendor({names}):
    return forward({names})
''',
}


def write_task(out: Path, captured: Captured, headline: str, referee: Referee) -> Made:
    """Write the task and check it. Raise TaskError if it is no fair question."""
    sources = {
        kind: text.format(names=", ".join(captured.traced.inputs)) for kind, text in _BASELINES.items()
    }

    def write(folder: Path) -> Draft:
        draft = _draft(folder, captured, headline)
        add_baseline(draft, "vendor", sources)  # Trying a case then needs no recording, which takes seconds.
        draft.final_files = {"initial.py": sources["eager"], "vendor.py": sources["compile"]}
        return draft

    ranges = [f"{name}={low}..{high}" for name, (low, high) in captured.domain.items()]
    return make_task(out, InitOptions(ranges=ranges), write, referee)


def binding_of(captured: Captured) -> Binding:
    traced, sites = captured.traced, [each.call.site for each in captured.seen]
    return Binding(
        instances={site.path: fingerprint(site.module, site.names) for site in dict.fromkeys(sites)},
        names=sites[0].names,
        conditions=tuple(traced.form.conditions),
        tensors={name: traced.form.places[name] for name in traced.inputs},
        scalars=traced.scalars,
        result=traced.result,
        code_hash=hashlib.sha256(traced.source.encode()).hexdigest(),
    )


def _draft(folder: Path, captured: Captured, headline: str) -> Draft:
    traced = captured.traced
    parameters = [
        *(f"const {c_type(name, each.dtype)}* {name}" for name, each in traced.inputs.items()),
        *(f"{c_type(name, each.dtype)}* {name}" for name, each in traced.outputs.items()),
        *(f"int {name}" for name in traced.scalars),
    ]
    description = (
        f"{headline}\nIt computes the following, and need not round where that does.\n\n{traced.source}"
    )
    draft = Draft(folder, description, f"__global__ void forward({', '.join(parameters)})")
    draft.put(PIECE_FILE, traced.source)
    draft.put("reference.py", _REFERENCE.format(names=", ".join(traced.inputs)))
    draft.settings |= {
        "reference": "reference.py",
        "reference_takes": "torch_float64",
        "reference_on": "device",
        "include_dirs": [PUBLIC],
    }
    scored, others = _choose_calls(captured.seen)
    if flops := _flops(captured.seen):
        draft.settings["flops"] = flops
    for number, seen in enumerate([*scored, *others]):
        values = _save_samples(folder, f"call{number}", seen.samples)
        reason = "" if number < len(scored) else "the weights and activations of another call"
        draft.cases.append(
            DraftCase("holdout" if reason else "performance", dict(seen.scalars), values, reason=reason)
        )
    for name, layout in (traced.inputs | traced.outputs).items():
        is_input = name in traced.inputs
        draft.buffers[name] = DraftBuffer(
            list(layout.shape),
            "input" if is_input else "output",
            (_like(scored[0].samples[name]) or draft.scored.values[name]) if is_input else None,
            static=name in traced.form.weights or None,
            strides=list(layout.strides) if layout.strides else None,
            alignment=_ALIGNMENT,
        )
    # A weight that is the same throughout, as a new norm's is, would let a kernel that ignores it pass.
    for name, sample in scored[0].samples.items():
        if sample.is_floating_point() and bool((sample == sample.flatten()[0]).all()) and _like(sample):
            for case in draft.cases[: len(scored)]:
                del case.values[name]
    return draft


def _choose_calls(seen: Sequence[Seen]) -> tuple[list[Seen], list[Seen]]:
    """Return a call at each of the costliest sizes, and others to hide: the most extreme, and some of every depth."""
    by_size: dict[str, list[Seen]] = defaultdict(list)
    for each in seen:
        by_size[repr(each.scalars)].append(each)
    costliest = sorted(by_size.values(), key=lambda own: -sum(each.call.seconds for each in own))
    scored = [own[0] for own in costliest[:_MOST_SCORED]]
    rest = [each for each in seen if all(each is not shown for shown in scored)]
    spread = [
        *sorted(rest, key=lambda each: -each.peak)[:1],
        *rest[:: -max(len(rest) // (_MOST_OTHERS - 1), 1)],
    ]
    return scored, list({id(each): each for each in spread}.values())[:_MOST_OTHERS]


def _flops(seen: Sequence[Seen]) -> str | None:
    """Return the operations of a call as an expression, if they are in proportion to the product of the sizes."""
    counts = [divmod(each.call.flops.total(), int(np.prod([*each.scalars.values()]))) for each in seen]
    has_attention = any(
        "scaled_dot_product" in step.form or "bmm" in step.form for step in seen[0].call.steps
    )
    if len(set(counts)) > 1 or counts[0][1] or not counts[0][0] or has_attention:
        return None
    return " * ".join([f"{counts[0][0]}.0", *seen[0].scalars])


def _save_samples(folder: Path, stem: str, samples: Mapping[str, Any]) -> dict[str, str]:
    (folder / "data").mkdir(exist_ok=True)
    for name, sample in samples.items():
        np.save(folder / "data" / f"{stem}-{name}.npy", from_tensor(sample))
    return {name: f'sample("data/{stem}-{name}.npy")' for name in samples}


def _like(sample: Any) -> str | None:
    """Return a distribution of about a sample's size, or None for indices and masks, which must stay as they are."""
    if not sample.is_floating_point():
        return None
    values = sample.double()
    least, mean, spread = float(values.min()), float(values.mean()), float(values.std(correction=0))
    if not least > -1e4 or not bool(values.isfinite().all()):
        return None
    if least > 0:  # It may be a variance.
        return f"uniform({least / 2:.3g}, {1.5 * float(values.max()):.3g})"
    return f"normal({mean:.3g}, {spread or abs(mean) / 4 or 0.1:.3g})"
