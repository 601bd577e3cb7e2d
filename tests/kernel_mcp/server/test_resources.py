import json

import pytest
from mcp import MCPError

from tests.kernel_mcp.support import kernel

SHARED = ("guide", "guide/hopper", "guide/tile", "guide/triton", "device")


def test_every_listed_resource_can_be_read_as_its_type(agent):
    listed = agent.ask("list_resources").resources
    own = [f"sessions/{agent.session}/{name}" for name in ("brief", "history", "best.cu", "heatmap.png")]
    assert [each.uri for each in listed] == [f"kernel://{path}" for path in (*SHARED, *own)]
    templates = agent.ask("list_resource_templates").resource_templates
    assert [
        t.uri_template.format(session=agent.session) for t in templates if "{name}" not in t.uri_template
    ] == [f"kernel://{path}" for path in (*own[:3], f"sessions/{agent.session}/best.py", own[3])]
    for resource in listed:
        (content,) = agent.ask("read_resource", resource.uri).contents
        assert content.mime_type == resource.mime_type
        if content.mime_type == "application/json":
            document = json.loads(content.text)
            assert (document[0] if isinstance(document, list) else document)["timer"] == "model"
    assert agent.read("best.cu").text == kernel(1)


@pytest.mark.parametrize(
    "path", ["", "nothing", "sessions/{}/task.toml", "sessions/{}/../kernel-mcp.db", "sessions/run-0/brief"]
)
def test_an_unknown_resource_is_refused(agent, path):
    with pytest.raises(MCPError, match="There is no"):
        agent.ask("read_resource", f"kernel://{path.format(agent.session)}")


def test_another_agents_session_looks_as_if_it_did_not_exist(agent, serve):
    other = serve()
    other.session = agent.session
    assert len(other.ask("list_resources").resources) == len(SHARED)
    for tool in ("status", "finish"):
        assert "There is no session" in other.refused(tool)
    with pytest.raises(MCPError, match="There is no session"):
        other.read("best.cu")
    assert agent.call("status")["state"] == "open"


def test_the_one_prompt_starts_the_loop(serve):
    agent = serve()
    assert [prompt.name for prompt in agent.ask("list_prompts").prompts] == ["optimize"]
    assert (
        "the task affine" in agent.ask("get_prompt", "optimize", {"task": "affine"}).messages[0].content.text
    )
    assert "ask me which" in agent.ask("get_prompt", "optimize").messages[0].content.text
    with pytest.raises(MCPError, match="Use optimize"):
        agent.ask("get_prompt", "optimise")
