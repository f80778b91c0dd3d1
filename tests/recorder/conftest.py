import subprocess
import sys

import pytest

from support.processes import command, environment


@pytest.fixture
def spanloom_command(provider):
    """Run `spanloom ...` in a process whose model clients are set up for the mock."""

    def run(*arguments, offline=False, stdin=None, **env):
        if not offline:
            env = {
                "OPENAI_BASE_URL": f"{provider.url}/v1",
                "ANTHROPIC_BASE_URL": provider.url,
                "OPENAI_API_KEY": "opaque-openai-key",
                "ANTHROPIC_API_KEY": "opaque-anthropic-key",
            } | env
        return subprocess.run(
            [sys.executable, "-m", "spanloom", *map(str, arguments)],
            env=environment(**env),
            input=stdin,
            capture_output=True,
            text=True,
        )

    return run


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
        asked = len(provider.requests)
        done = spanloom_command("replay", *arguments, offline=True, **env)
        assert (done.returncode, len(provider.requests)) == (status, asked), done.stderr
        return done

    return replay
