"""Under `record`, every request reaches the same host with the same bytes as without it."""

import json
import os
import sys
from unittest import mock

import pytest

from support.apps.configured import ask_in_every_way
from support.hosts import stand_in_for_vendors
from support.provider import Provider
from support.replays import exchanges
from support.runs import only_run, spans

pytestmark = pytest.mark.slow

KEYS = {"OPENAI_API_KEY": "k", "ANTHROPIC_API_KEY": "k", "LANGSMITH_GATEWAY_API_KEY": "g"}


def traffic(*hosts):
    seen = [list(host.received) for host in hosts]
    for host in hosts:
        host.reset()
    return seen


def test_two_hosts_see_the_same_traffic_for_each_client_and_each_way_to_configure_it(
    provider, record
):
    program = """
        import json, os
        from support.apps.configured import ask_in_every_way
        print(json.dumps(ask_in_every_way(os.environ["GATEWAY"])))
    """
    with Provider() as vendors:
        env = stand_in_for_vendors(vendors) | KEYS
        with mock.patch.dict(os.environ, env):
            outcomes = ask_in_every_way(provider.url)
        plain = traffic(provider, vendors)
        done = record(program, offline=True, GATEWAY=provider.url, **env)
        assert (json.loads(done.stdout), traffic(provider, vendors)) == (outcomes, plain)
    hosts = {headers["Host"] for _, _, headers, _ in plain[1]}
    assert {"api.openai.com", "bedrock-mantle.us-east-1.api.aws", "gateway.test"} <= hosts
    assert any(b"prompt_cache_key" in body for *_, body in plain[1])
    assert outcomes[-4:] == ["ok"] * 4
    assert len(exchanges()) == len(spans(only_run(), "model")) == sum(map(len, plain))


SHOW = "import os; print(*(os.environ.get(n) for n in ('OPENAI_BASE_URL', 'OPENAI_API_BASE')))"


@pytest.mark.parametrize("exported", [None, "http://gateway.test/v1/"])
def test_python_sees_its_own_variables_and_others_are_redirected_only_if_exported(
    spanloom_command, exported
):
    env = {"OPENAI_API_BASE": exported} if exported else {}
    shell = 'echo "${OPENAI_BASE_URL-unset} ${OPENAI_API_BASE-unset}"'
    again = f'{sys.executable} -c "{SHOW}"'
    program = f"{SHOW}; os.system({shell!r}); os.system({again!r})"
    done = spanloom_command("record", sys.executable, "-uc", program, offline=True, **env)
    python, other, child = done.stdout.splitlines()
    assert python == child == f"None {exported}"
    assert other.startswith("unset http://127.0.0.1:" if exported else "unset unset")
