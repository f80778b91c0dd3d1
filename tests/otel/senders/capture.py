"""Runs a real sender against the mock provider, and keeps its spans with the mock's ledger.

In tests/, `python -m otel.senders.capture FOLDER NAME...` writes captured/NAME.json. FOLDER is
the virtual environment or npm project in which those senders are installed.
"""

import gzip
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from spanloom_otel._otlp import requests
from support.provider import Provider, Reply, Tokens, call

HERE = Path(__file__).parent
QUESTION, ANSWER = "Weather in Oslo?", "It is sunny in Oslo."
# Tools that a coding agent has, and that read the file `oslo.txt`.
READING_TOOLS = {
    "Read": {"file_path": "oslo.txt"},
    "read_file": {"file_path": "oslo.txt"},
    "exec_command": {"cmd": "cat oslo.txt"},
}
# Senders' own long texts are not kept.
PROSE = re.compile(r'(description\\?": ?\\?"|<session_context>)(?:[^"\\]|\\\\[nu]|\\u){60,}')
SWITCHED_ON = (
    *("LITELLM_LOCAL_MODEL_COST_MAP", "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS", "NO_GCE_CHECK"),
    *("LITELLM_LOCAL_BLOG_POSTS", "LITELLM_LOCAL_POLICY_TEMPLATES", "AWS_EC2_METADATA_DISABLED"),
    "LITELLM_LOCAL_AUTOROUTER_PRESETS",
)
CLAUDE_CODE = (
    *("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "DISABLE_TELEMETRY", "DISABLE_AUTOUPDATER"),
    *("DISABLE_ERROR_REPORTING", "CLAUDE_CODE_ENABLE_TELEMETRY", "OTEL_LOG_USER_PROMPTS"),
    *("CLAUDE_CODE_ENHANCED_TELEMETRY_BETA", "OTEL_LOG_TOOL_DETAILS", "OTEL_LOG_TOOL_CONTENT"),
)
CODEX = """
model = "gpt-5"
model_provider = "mock"
check_for_update_on_startup = false
web_search = "disabled"
analytics.enabled = false
feedback.enabled = false
features = {{ plugins = false, apps = false, shell_snapshot = false }}
model_providers.mock = {{ name = "mock", base_url = "{provider}/v1", env_key = "OPENAI_API_KEY" }}
[otel]
log_user_prompt = true
exporter = "none"
metrics_exporter = "none"
trace_exporter.otlp-http = {{ endpoint = "{collector}/v1/traces", protocol = "binary" }}
"""
GEMINI_CLI = {
    "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
    "privacy": {"usageStatisticsEnabled": False},
    "security": {"auth": {"selectedType": "gemini-api-key"}, "folderTrust": {"enabled": False}},
    "tools": {"core": ["read_file"], "useRipgrep": False},
    "telemetry": {"enabled": True, "traces": True, "target": "local", "otlpProtocol": "http"},
}


def script(request):
    """Ask for a tool and then answer, with every kind of token that the model can have."""
    if request.api == "embeddings":
        return Reply(tokens=Tokens(40, 0))
    tokens = Tokens(3000, 200, cache_read=2000, reasoning=64)
    if "claude" in request.model:
        tokens = Tokens(25_000, 200, cache_read=20_000, cache_write=2000)
    tools = {"weather": {"city": "Oslo"}} | READING_TOOLS
    offered = [name for name in tools if name in request.tools]
    if offered and not request.tool_results:
        return Reply(calls=[call(offered[0], **tools[offered[0]])], tokens=tokens)
    return Reply(ANSWER, tokens=tokens)


class Collector(BaseHTTPRequestHandler):
    """Keeps spans. It is also the senders' proxy, and refuses whatever they ask of other hosts."""

    def do_POST(self):
        body = self.read_body()
        if self.headers.get("Content-Encoding") == "gzip":
            body = gzip.decompress(body)
        self.server.paths.add(self.path)
        media_type = self.headers.get("Content-Type", "")
        if self.path.endswith("/v1/traces"):
            read = requests.read_json if "json" in media_type else requests.read_protobuf
            self.server.spans += read(body)
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def read_body(self):
        if "Content-Length" in self.headers:
            return self.rfile.read(int(self.headers["Content-Length"]))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        return body

    def do_GET(self):
        self.server.paths.add(self.path)
        self.send_error(404)

    do_CONNECT = do_GET

    def log_message(self, *args):
        pass


@contextmanager
def collecting():
    with ThreadingHTTPServer(("127.0.0.1", 0), Collector) as server:
        server.spans = []
        server.paths = set()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def environment(home, provider, collector):
    """Nothing of this machine's is passed on but the PATH, and every address is on loopback."""
    return {
        "PATH": os.environ["PATH"],
        "HOME": str(home),
        **dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY"), collector),
        "NO_PROXY": "127.0.0.1",
        **dict.fromkeys(SWITCHED_ON, "true"),
        "METADATA_SERVER_DETECTION": "none",
        **dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY"), "made-up"),
        "OPENAI_BASE_URL": f"{provider}/v1",
        "ANTHROPIC_BASE_URL": provider,
        "GOOGLE_GEMINI_BASE_URL": provider,
        "OTEL_EXPORTER_OTLP_ENDPOINT": collector,
    }


def command(name, folder, home, env):
    """Return what starts a sender, after writing its settings to `home` and `env`."""
    sender, _, variant = name.partition(".")
    collector = env["OTEL_EXPORTER_OTLP_ENDPOINT"]
    modules = folder / "node_modules"
    if sender == "vercel":
        (home / "node_modules").symlink_to(modules)
        return ["node", shutil.copy(HERE / "vercel.mjs", home), variant]
    if sender == "claude_code":
        env |= dict.fromkeys(CLAUDE_CODE, "1")
        env |= {"OTEL_TRACES_EXPORTER": "otlp", "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf"}
        program = modules / "@anthropic-ai/claude-code/cli-wrapper.cjs"
        return ["node", program, "-p", QUESTION, "--model", "claude-sonnet-4-5", "--tools", "Read"]
    if sender == "codex":
        (home / ".codex").mkdir()
        settings = CODEX.format(provider=env["ANTHROPIC_BASE_URL"], collector=collector)
        (home / ".codex/config.toml").write_text(settings)
        return [modules / ".bin/codex", "exec", "--skip-git-repo-check", QUESTION]
    if sender == "gemini_cli":
        (home / ".gemini").mkdir()
        (home / ".gemini/settings.json").write_text(json.dumps(GEMINI_CLI))
        (home / ".gemini/system.md").write_text("Be brief.")
        env |= {"GEMINI_SYSTEM_MD": "1", "GEMINI_TELEMETRY_OTLP_ENDPOINT": collector}
        return [modules / ".bin/gemini", "-m", "gemini-3.5-flash", "-p", QUESTION]
    if sender in ("strands", "agent_framework", "crewai"):
        env["TRACING"] = "exporter"
        env |= dict.fromkeys(("CREWAI_DISABLE_TELEMETRY", "CREWAI_DISABLE_VERSION_CHECK"), "true")
        env |= dict.fromkeys(("CREWAI_TRACING_ENABLED", "ANONYMIZED_TELEMETRY"), "false")
        return [folder / "bin/python", HERE.parents[1] / f"frameworks/apps/{sender}_app.py"]
    return [folder / "bin/python", HERE / f"{sender}_app.py", variant]


def run_sender(name, folder, collector, home, **settings):
    """Run one sender, which exports to the address `collector`. Returns the ledger."""
    (home / "oslo.txt").write_text("sunny")
    with Provider() as provider:
        provider.script = script
        env = environment(home, provider.url, collector) | settings
        started = command(name, folder, home, env)
        subprocess.run(
            started, env=env, cwd=home, stdin=subprocess.DEVNULL, timeout=180, check=True
        )
    return provider.ledger


def capture(name, folder):
    with tempfile.TemporaryDirectory() as home, collecting() as collector:
        ledger = run_sender(name, folder, collector.url, Path(home))
    print(name, "asked for", sorted(collector.paths))
    billed = [
        {"model": e.model, "input": e.tokens.input, "output": e.tokens.output, "usd": e.usd}
        for e in ledger
    ]
    spans = sorted(collector.spans, key=lambda span: span.start)
    if name == "codex":
        spans = codex_in_short(spans)
    lines = [billed, *map(plain, spans)]
    text = "".join(json.dumps(line) + "\n" for line in lines)
    text = text.replace(home, "/home").replace(str(folder), "/env").replace(str(HERE), "/app")
    text = PROSE.sub(r"\1", text)
    (HERE / "captured" / f"{name}.jsonl").write_text(text)


def codex_in_short(spans):
    """Of its 600 spans, those of the turn, the calls and the tool, with all that is around them."""
    by_id = {span.id: span for span in spans}
    kept = set()
    for span in spans:
        if {"gen_ai.usage.input_tokens", "codex.tool.phase"} & set(span.attributes):
            while span:
                kept.add(span.id)
                span = by_id.get(span.parent_id)
    return [span for span in spans if span.id in kept]


def plain(span):
    """A span in short, without what its resource says of the machine."""
    return {
        "name": span.name,
        "scope": span.scope,
        "ids": [span.trace_id, span.id, span.parent_id],
        "times": [span.start, span.end],
        "has_failed": span.has_failed,
        "resource": {k: v for k, v in span.resource.items() if k.startswith("service.")},
        "attributes": span.attributes,
        "events": [[event.name, event.time, event.attributes] for event in span.events],
    }


if __name__ == "__main__":
    for each in sys.argv[2:]:
        capture(each, Path(sys.argv[1]).absolute())
