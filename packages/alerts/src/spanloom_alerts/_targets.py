"""Where messages go. A URL may hold a secret in any part, so only its scheme is ever shown."""

import os
import re

import apprise

from spanloom import SettingError
from spanloom_alerts._messages import Message
from spanloom_alerts._rules import Rule, listed

_VARIABLE = re.compile(r"\$\{(\w+)\}")
_LONGEST_SECONDS = 30


class Target:
    """One of a rule's `notify` URLs."""

    def __init__(self, rule: Rule, number: int, written: str) -> None:
        self.written = written
        """As in the rules, so that a new secret in a variable is still the same target."""
        place = f"the rule {rule.name!r}: notify URL {number}"
        for variable in _VARIABLE.findall(written):
            if not os.environ.get(variable):
                raise SettingError(f"{place} needs the environment variable {variable}")
        url = _VARIABLE.sub(lambda found: os.environ[found[1]].strip(), written)
        scheme = re.match(r"[a-z0-9]{1,20}://", url)
        self.name = f"{place} ({scheme[0]})" if scheme else place
        if url.startswith("pagerduty://") and "action=" not in url:
            # Otherwise the end of an alert would open an incident of its own.
            url += "&action=map" if "?" in url else "?action=map"
        try:
            service = apprise.Apprise.instantiate(url)
        except ValueError:
            service = None
        if service is None:
            raise SettingError(f"{self.name} is not a URL that Apprise can send to")
        self._sender = apprise.Apprise(service)

    def send(self, message: Message) -> str | None:
        """Deliver a message. Return what went wrong, or None."""
        with self._sender.notify(
            message.body,
            message.title,
            apprise.NotifyType.SUCCESS if message.is_over else apprise.NotifyType.FAILURE,
            body_format=apprise.NotifyFormat.TEXT,
            timeout=_LONGEST_SECONDS,
        ) as result:
            if result:
                return None
            # Apprise's own words may quote the URL.
            status = re.search(r"error=(\d{3})\b", " ".join(each.message for each in result.logs()))
        cause = f"answered {status[1]}" if status else "could not be reached, or refused"
        return f"{self.name} {cause}; it will be tried again"


def targets_of(rule: Rule) -> list[Target]:
    """Make a rule's targets, each once. Raises SettingError for a wrong URL."""
    urls = dict.fromkeys(listed(rule.notify))
    return [Target(rule, number, url) for number, url in enumerate(urls, start=1)]
