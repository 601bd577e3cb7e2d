"""The tools' names, descriptions and arguments."""

from kernel_mcp.server.schema import Tool, ToolArgument

_SESSION = {"session": ToolArgument("The id that start_session returned, such as run-001.", required=True)}
_CANDIDATE = _SESSION | {
    "candidate": ToolArgument("A name that compile returned, such as c1.", required=True)
}
_PLACE = {
    "line": ToolArgument("The source line to start from, for a long file. Default 1.", "integer", default=1),
    "column": ToolArgument(
        "Where to start in that line, if it is very long. Default 1.", "integer", default=1
    ),
}

TOOLS = {
    tool.name: tool
    for tool in (
        Tool(
            "list_tasks",
            "List tasks",
            "Names and describes the tasks on this server, a page at a time.",
            {
                "start": ToolArgument(
                    "The task to start from, in a long list. Default 1.", "integer", default=1
                )
            },
            read_only=True,
        ),
        Tool(
            "start_session",
            "Start or resume a session",
            "Opens your session on a task, or resumes it. Returns the session id, the budget and the brief: "
            "signature, cases, tolerances, the allowed languages and their syntax, device, and "
            "the starting kernel (candidate c0).",
            {"task": ToolArgument("A name from list_tasks. Optional when the server has one task.")},
        ),
        Tool(
            "compile",
            "Compile a kernel",
            "Compiles one source in a language that the brief allows: device (CUDA kernels with // @launch comments), "
            "cuda (CUDA with a host function `launch`) or python (Triton or a PyTorch extension, with `run`). Host "
            "code is also run once on each visible case, for device seconds. Give source, base with edits, or path. "
            "Returns a candidate, its language, diagnostics, registers and shared memory.",
            _SESSION
            | {
                "source": ToolArgument("The whole file, at most 1 MiB.", longest=None),
                "base": ToolArgument("An earlier candidate to edit, such as c0."),
                "edits": ToolArgument(
                    "Replacements applied to base, in order. Each old text must occur exactly once.",
                    "edits",
                    default=(),
                ),
                "path": ToolArgument("A .cu or .py file in the workspace, if the server has one."),
            },
        ),
        Tool(
            "validate",
            "Check a kernel",
            "Checks a candidate on the visible cases and says where it is wrong. Returns its printf text.",
            _CANDIDATE
            | {
                "sanitize": ToolArgument(
                    "Also run compute-sanitizer, as the final audit will: a few seconds, and it gives the "
                    "line of a bad access or race. Default false.",
                    "boolean",
                    default=False,
                )
            },
            idempotent=False,
        ),
        Tool(
            "time",
            "Time a kernel",
            "Validates a candidate, then measures it beside the baseline. Spends no submission.",
            _CANDIDATE,
            idempotent=False,
        ),
        Tool(
            "profile",
            "Profile a kernel",
            "Says what limits a candidate on one case: occupancy, its place on the roofline and, with Nsight "
            "Compute, stalls, coalescing, bank conflicts and the hottest lines. Ends with what to try next.",
            _CANDIDATE
            | {
                "case": ToolArgument(
                    "A case number from the brief. Default: the largest scored case.", "integer"
                )
            },
            idempotent=False,
        ),
        Tool(
            "tune",
            "Sweep a kernel's constants",
            "Compiles, checks and times every combination of values for a candidate's file-scope #define or "
            "constexpr constants (in Python, its module-level numbers), and returns the fastest as a new candidate. "
            "Each combination costs 1 of the tune budget.",
            _CANDIDATE
            | {
                "values": ToolArgument(
                    'One entry for each constant, such as ["TILE=8,16,32", "UNROLL=2,4"].',
                    "strings",
                    required=True,
                )
            },
            idempotent=False,
        ),
        Tool(
            "submit",
            "Submit a kernel",
            "Spends one submission, pass or fail: all checks on unseen values, then the ranked measurement. "
            "Only submissions can win. The last one also closes the session.",
            _CANDIDATE
            | {
                "summary": ToolArgument("One line for the record: what you changed.", default=""),
                "hypothesis": ToolArgument("Why you expect it to be faster.", default=""),
            },
        ),
        Tool(
            "status",
            "Show the session",
            "Shows the budget, the submissions and the leader; with a candidate, its source and results. Free.",
            _SESSION
            | {
                "candidate": ToolArgument("A candidate to show, such as c1."),
                **_PLACE,
                "start": ToolArgument(
                    "The submission to start from, in a long history. Default 1.", "integer", default=1
                ),
            },
            read_only=True,
        ),
        Tool(
            "read",
            "Read a guide or a header",
            "Gives the text of any kernel:// resource: the optimisation guides and the task's headers, whose "
            "URIs are in the brief, or a session's uncut brief and history. Free.",
            {"uri": ToolArgument("Such as kernel://guide.", required=True), **_PLACE},
            read_only=True,
        ),
        Tool(
            "finish",
            "Finish the session",
            "Audits the leader, writes the final evidence and closes the session for good.",
            _SESSION | {"reason": ToolArgument("Why you are stopping, for the record.", default="")},
        ),
    )
}


def _strings(description: str) -> ToolArgument:
    return ToolArgument(description, "strings", default=())


AUTHORING_TOOLS = {
    "create_task": Tool(
        "create_task",
        "Create a task",
        "Makes and checks a task from a plain CUDA reference. The server proposes tolerances, ragged cases and "
        "hidden ones. The evidence will say for good that the reference is yours and not independent, so such a "
        "run is never a 'go': for that, the user runs `kernel-mcp init` with a reference of their own.",
        {
            "name": ToolArgument("A new name, such as rmsnorm.", required=True),
            "description": ToolArgument("What the kernel computes.", required=True),
            "reference": ToolArgument(
                "The simplest CUDA kernel that is surely right, with a line such as "
                "`// @launch scale<<<ceil_div(n, 256), 256>>>(x, y, n)`. Pointers that it only reads are const.",
                longest=None,
            ),
            "reference_path": ToolArgument("Instead of reference: a .cu file in the workspace."),
            "initial": ToolArgument("The kernel to beat. Default: the reference.", longest=None),
            "initial_path": ToolArgument("Instead of initial: a .cu file in the workspace."),
            "launch": _strings('For a file with no @launch line, such as ["<<<ceil_div(n, 256), 256>>>"].'),
            "signature": ToolArgument(
                "Names the buffers and scalars. Default: that of the file's one kernel."
            ),
            "cases": ToolArgument(
                'The scored cases, such as ["rows=4096,cols=1024,eps=1e-5"]. At most 8.',
                "strings",
                required=True,
            ),
            "shapes": _strings('Such as ["x=rows,cols", "weight=cols"]. Not needed with one size.'),
            "values": _strings(
                'Such as ["x=normal(0, 1)"], which is the default. Also uniform(lo, hi), integers(lo, hi), zeros, '
                "constant(x) and permutation."
            ),
            "outputs": _strings("The buffers that are only written. Default: those that are not const."),
            "inouts": _strings("The buffers that are read and written."),
            "assume": _strings('What every case meets, such as ["cols % 8 == 0"].'),
            "fixed": _strings("The scalars and inputs that never vary."),
            "ranges": _strings(
                'Such as ["cols=1..8192"]. Default: from 1 to 10 times the scored size (4 past 64 MiB).'
            ),
            "atol": ToolArgument("Default: from the measured error.", "number"),
            "rtol": ToolArgument("Default: from the output's type.", "number"),
        },
        idempotent=False,
    )
}
