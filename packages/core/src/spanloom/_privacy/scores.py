"""Mask a score. Its comment is content; its name and a label are names, which are always kept."""

from msgspec import structs

from spanloom._privacy.cleaner import Cleaner
from spanloom._schema.events import Mark
from spanloom._values import environment


def clean_score(mark: Mark, cleaner: Cleaner) -> Mark:
    environment.note()
    given = mark.attrs if cleaner.policy.capture_content else mark.attrs | {"comment": None}
    attrs = {key: cleaner.label(each) if type(each) is str else each for key, each in given.items()}
    return structs.replace(mark, attrs=attrs)
