"""Read a multipart form, such as an upload, with the standard library's MIME parser."""

import email.policy
from collections.abc import Iterator
from email.message import EmailMessage
from email.parser import BytesParser
from typing import Any, NamedTuple


class FormField(NamedTuple):
    name: str
    content: bytes
    is_file: bool


class _Part(EmailMessage):
    def get_content_type(self) -> str:
        """Call each field plain bytes, or the parser would take an uploaded email apart."""
        if "content-disposition" in self:
            return "application/octet-stream"
        return super().get_content_type()


def fields_in(body: bytes, content_type: str) -> Iterator[FormField]:
    """Yield a form's fields, each with exactly the bytes that were sent."""
    head = f"Content-Type: {content_type}\r\n\r\n".encode()
    form = BytesParser(_Part, policy=email.policy.HTTP).parsebytes(head + body)
    part: Any
    for part in form.iter_parts():
        del part["content-transfer-encoding"]
        parameters = getattr(part["content-disposition"], "params", {})
        content = part.get_payload(decode=True) or b""
        yield FormField(parameters.get("name", ""), content, "filename" in parameters)
