"""Events that another process has masked and priced already."""

from spanloom._export.records import Record, next_number
from spanloom._export.routing import submit
from spanloom._record.open_span import OpenSpan
from spanloom._schema.events import Event, Mark

_USUAL_BYTES = 2000


def relay_into(root: OpenSpan, event: Event) -> None:
    subject = event if isinstance(event, Mark) else event.span
    submit(Record(next_number(), type(event), subject, _USUAL_BYTES, root._scope.runs, None))
