import contextlib
import os
from dataclasses import dataclass
from unittest import mock

import pytest

from spanloom._calls.prices import project_file
from spanloom._cli.main import run
from spanloom._settings import settings
from support.processes import command, environment


@dataclass
class Done:
    returncode: int
    stdout: str
    stderr: str


@pytest.fixture
def spanloom_command(provider, capfd):
    """Run `spanloom ...` in this process. The program's model clients are set up for the mock."""

    def run_command(*arguments, offline=False, **env):
        if not offline:
            env = {
                "OPENAI_BASE_URL": f"{provider.url}/v1",
                "ANTHROPIC_BASE_URL": provider.url,
                "OPENAI_API_KEY": "opaque-openai-key",
                "ANTHROPIC_API_KEY": "opaque-anthropic-key",
            } | env
        project_file.in_force.cache_clear()
        capfd.readouterr()
        with (
            mock.patch.dict(os.environ, environment(**env)),
            mock.patch.object(settings, "current", settings.Settings()),
            pytest.raises(SystemExit) as ended,
        ):
            raise SystemExit(run(list(map(str, arguments))))
        return Done(ended.value.code, *capfd.readouterr())

    return run_command


@pytest.fixture
def record(spanloom_command):
    def record(source, *flags, status=0, **options):
        done = spanloom_command("record", *flags, "--", *command(source), **options)
        assert done.returncode == status, done.stderr
        return done

    return record


@pytest.fixture
def replay(spanloom_command, provider):
    """Replay with no key and no provider set."""

    def replay(*arguments, status=0, **env):
        asked = len(provider.received)
        done = spanloom_command("replay", *arguments, offline=True, **env)
        assert (done.returncode, len(provider.received)) == (status, asked), done.stderr
        return done

    return replay


@pytest.fixture
def replaying(provider):
    """Replay the store's last run in this process, as the pytest marker does."""
    from spanloom_replay._playback.gate import Permissions
    from spanloom_replay._playback.player import Player
    from spanloom_replay._process.interceptor import taking_part
    from spanloom_replay._protocol import ReplayDiverged
    from spanloom_replay._session import Session
    from support.replays import last_recorded

    @contextlib.contextmanager
    def replaying(
        *, tools="recorded", run_tools=(), stops=None, model=None, recorded=None, **choices
    ):
        player = Player(recorded or last_recorded(), **choices)
        permissions = Permissions(run_tools) if tools == "recorded" else None
        session = Session(player, permissions=permissions, model=model)
        asked = len(provider.received)
        with (
            pytest.raises((ReplayDiverged, BaseExceptionGroup))
            if stops
            else contextlib.nullcontext(),
            taking_part(session, session.terms, "no proxy"),
        ):
            yield session
        assert stops in session.problem if stops else session.problem is None, session.problem
        assert player.goes_live or len(provider.received) == asked

    return replaying
