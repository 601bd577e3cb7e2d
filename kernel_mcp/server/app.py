"""Binds the tools, resources and prompt to one agent's MCP server."""

from __future__ import annotations

import asyncio
import contextlib
import hashlib
import json
import logging
import threading
import time
from typing import TYPE_CHECKING, Any

import anyio
from mcp import MCPError, types
from mcp.server import Server, ServerRequestContext
from mcp.server.stdio import stdio_server

from harness.common.activity import Activity, listening
from harness.model.errors import HarnessError, MachineError, TaskError
from kernel_mcp import __version__
from kernel_mcp.errors import Refusal
from kernel_mcp.footprint import without_blas_threads
from kernel_mcp.identity import Identity
from kernel_mcp.server import resources
from kernel_mcp.server.jobs import Jobs, StillRunning, in_background
from kernel_mcp.server.schema import Tool
from kernel_mcp.server.tools import AUTHORING_TOOLS, TOOLS
from kernel_mcp.settings import Settings

if TYPE_CHECKING:
    from kernel_mcp.session.manager import SessionManager

_log = logging.getLogger(__name__)
Context = ServerRequestContext[Any, Any]
Reply = dict[str, Any]

INSTRUCTIONS = """\
A referee for GPU kernels: you write them, and it compiles, checks, times and ranks them under a budget.
1. start_session gives the task, the starting kernel (c0) and the languages allowed, with how to write each:
   device (CUDA with // @launch comments), cuda (CUDA with a host launcher) or python (Triton, PyTorch extensions).
2. compile a candidate, then time it (which validates first). validate and profile say what is wrong or slow.
   tune sweeps its constants (tile sizes, unrolling) in one call.
3. submit only what time showed to be right and faster: submissions are few, and failures count.
   A candidate that has been wrong in any call cannot win.
4. finish when you have no better idea. The leader is then audited on hidden shapes and values.
Every reply has a status, the budget and the next step. If the status is pending, make the same call again.
The resource kernel://guide has optimisation advice. The tool read gives it, and the task's headers."""

_PROMPT = types.Prompt(
    name="optimize",
    title="Optimise a CUDA kernel",
    description="Make a task's kernel faster, within its budget.",
    arguments=[types.PromptArgument(name="task", description="A task's name. Optional when there is one.")],
)
_GREETING_S = 0.5
"""How long a new client has the server to itself. The code that its first call needs is then imported."""
_LONGEST_ERROR = 4000
_UNEXPECTED = "The server failed unexpectedly; its log has the details. Call status, then try again."
"""What the agent is told of an unforeseen error, whose own text could quote a holdout."""


def _import_manager() -> type[SessionManager]:
    with without_blas_threads():
        from kernel_mcp.session.manager import SessionManager

    return SessionManager


class App:
    """One agent's MCP server. Over HTTP it is given the shared manager and its token's identity."""

    def __init__(
        self, settings: Settings, manager: SessionManager | None = None, who: Identity | None = None
    ) -> None:
        self._settings, self._who = settings, who or Identity(settings.agent)
        self._is_shared = who is not None
        self._tools = TOOLS | (AUTHORING_TOOLS if settings.authoring else {})
        self._jobs: Jobs[Reply] = Jobs(settings.pending_after_s)
        self._slow: dict[bytes, Activity] = {}
        """The task's own code that a job has long been waiting for, by the job's key."""
        self._manager = manager
        self._opening = threading.Lock()
        self.last_call_was_our_fault = False
        self.server: Server[Any] = Server(
            "kernel-mcp",
            version=__version__,
            instructions=INSTRUCTIONS,
            on_list_tools=self._list_tools,
            # Without this, every call over HTTP would list all the tools to find its own.
            get_tool_input_schema=lambda name: (
                self._tools[name].input_schema if name in self._tools else None
            ),
            on_call_tool=self._call_tool,
            on_list_resources=self._list_resources,
            on_list_resource_templates=self._list_templates,
            on_read_resource=self._read_resource,
            on_list_prompts=self._list_prompts,
            on_get_prompt=self._get_prompt,
        )

    @property
    def manager(self) -> SessionManager:
        """The session manager, opened on first use because some clients give up on a slow start.

        For the same reason, never open it on the event loop.
        """
        with self._opening:
            if self._manager is None:
                self._manager = _import_manager()(self._settings)
            return self._manager

    def _import_ahead(self) -> None:
        with self._opening:
            _import_manager()

    async def serve_stdio(self) -> None:
        importer = threading.Timer(_GREETING_S, self._import_ahead)
        importer.start()
        try:
            async with stdio_server() as (reader, writer):
                await self.server.run(reader, writer, self.server.create_initialization_options())
        finally:
            importer.cancel()
            self.close()

    def close(self) -> None:
        with self._opening:
            if self._manager:
                self._manager.close()

    async def _list_tools(self, _: Context, __: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[tool.describe() for tool in self._tools.values()])

    async def _call_tool(self, context: Context, call: types.CallToolRequestParams) -> types.CallToolResult:
        started, given = time.time(), call.arguments or {}
        reply: Reply = {"cancelled": True}
        is_error, is_ours = True, False
        try:
            if call.name not in self._tools:
                raise Refusal(f"There is no tool {call.name[:40]!r}. The tools are {', '.join(self._tools)}.")
            reply = await self._answer(context, self._tools[call.name], self._tools[call.name].read(given))
            is_error, is_ours = False, reply.get("status") == "unstable"
        except HarnessError as error:
            is_ours = isinstance(error, MachineError | TaskError)
            reply = {"error": str(error).encode(errors="replace")[:_LONGEST_ERROR].decode(errors="ignore")}
        except Exception:
            _log.exception("%s failed", call.name)
            reply, is_ours = {"error": _UNEXPECTED}, True
        finally:
            self.last_call_was_our_fault = is_ours
            recording = in_background(lambda: self._record(call.name, given, reply, started))
            if not (self._is_shared and call.name == "status"):  # It must not queue behind others' writes.
                await asyncio.shield(recording)
        if is_error:
            return types.CallToolResult(content=[types.TextContent(text=reply["error"])], is_error=True)
        # Some clients show the model the text and others the structure, so both hold everything.
        text = json.dumps(reply, ensure_ascii=False, separators=(",", ":"))
        return types.CallToolResult(content=[types.TextContent(text=text)], structured_content=reply)

    async def _answer(self, context: Context, tool: Tool, arguments: dict[str, Any]) -> Reply:
        agent, identity = self._who, context.session.client_params
        client = f"{identity.client_info.name} {identity.client_info.version}"[:200] if identity else None
        key = hashlib.sha256(json.dumps([tool.name, arguments]).encode()).digest()

        def note(activity: Activity | None) -> None:
            self._slow.update({key: activity}) if activity else self._slow.pop(key, None)

        def delay() -> str:
            activity = self._slow.get(key)
            return (
                f" It is waiting for {activity.code if activity.is_holdout else activity}."
                if activity
                else ""
            )

        def work() -> Reply:
            manager = self.manager  # This comes first, as it makes the slow imports.
            from kernel_mcp.server.dispatch import run_tool

            with listening(note):
                return run_tool(manager, agent, client, tool.name, arguments)

        async def progress(seconds: float) -> None:
            await context.session.report_progress(
                seconds, message=f"{tool.name}: running for {seconds:.0f} s.{delay()}"
            )

        if tool.read_only:
            return await in_background(work)
        is_old = self._jobs.is_done(key)
        try:
            reply = await self._jobs.wait(key, work, progress)
        except StillRunning:
            return await in_background(
                lambda: self.manager.pending(agent, tool.name, arguments.get("session"), delay())
            )
        if is_old and "budget" in reply:  # Other calls may have been charged since it ended.
            return reply | {
                "budget": await in_background(lambda: self.manager.session(agent, reply["session"]).budget())
            }
        return reply

    def _record(self, tool: str, given: dict[str, Any], reply: Reply, started: float) -> None:
        try:
            self.manager.record_call(self._who, tool, given, reply, started)
        except HarnessError as error:  # The charge and its result are already safe; the reply must still go.
            _log.warning("A call was not recorded: %s", error)
        except Exception:
            _log.exception("A call was not recorded")

    async def _list_resources(self, _: Context, __: object) -> types.ListResourcesResult:
        sessions: dict[str, str | None] = {}
        with contextlib.suppress(HarnessError):
            if self._settings.has_results:  # A client that only looks around should leave nothing behind.
                sessions = await in_background(lambda: self.manager.sessions_of(self._who))
        return types.ListResourcesResult(resources=resources.list_resources(sessions))

    async def _list_templates(self, _: Context, __: object) -> types.ListResourceTemplatesResult:
        return types.ListResourceTemplatesResult(resource_templates=resources.list_templates())

    async def _read_resource(
        self, _: Context, request: types.ReadResourceRequestParams
    ) -> types.ReadResourceResult:
        try:
            content = await in_background(
                lambda: resources.read_resource(lambda: self.manager, self._who, request.uri)
            )
        except HarnessError as error:
            code = types.INVALID_PARAMS if isinstance(error, Refusal) else types.INTERNAL_ERROR
            raise MCPError(code, str(error), {"uri": request.uri[:2000]}) from error
        except Exception:
            _log.exception("Reading a resource failed")
            raise MCPError(types.INTERNAL_ERROR, _UNEXPECTED) from None
        return types.ReadResourceResult(contents=[content])

    async def _list_prompts(self, _: Context, __: object) -> types.ListPromptsResult:
        return types.ListPromptsResult(prompts=[_PROMPT])

    async def _get_prompt(self, _: Context, request: types.GetPromptRequestParams) -> types.GetPromptResult:
        if request.name != _PROMPT.name:
            raise MCPError(types.INVALID_PARAMS, f"There is no prompt {request.name[:40]!r}. Use optimize.")
        task = (request.arguments or {}).get("task")
        which = f"the task {task[:200]}" if task else "its task (if there are several, ask me which)"
        text = (
            f"Use the kernel-mcp server to optimise {which}. Start a session and read the brief. Try one idea at "
            "a time: compile it, time it, and submit it only if it is right and faster than the leader. Profile "
            "when you need an idea, and tune the constants of a good one. When the ideas or the budget run out, "
            "call finish, and tell me the audited speed-up, what made the difference, and where the evidence is."
        )
        return types.GetPromptResult(
            messages=[types.PromptMessage(role="user", content=types.TextContent(text=text))]
        )


def serve(settings: Settings) -> None:
    """Serve one agent over stdio until the client leaves."""
    anyio.run(App(settings).serve_stdio)
