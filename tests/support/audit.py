"""The accessibility audit."""

from axe_playwright_python.sync_playwright import Axe


def assert_accessible(page):
    audit = Axe().run(page, options={"preload": False, "resultTypes": ["violations"]})
    assert audit.violations_count == 0, audit.generate_report()
