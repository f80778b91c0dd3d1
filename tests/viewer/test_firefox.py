"""The main paths once more, in Firefox."""

import runpy
from pathlib import Path

import pytest

import spanloom
from support.cli import cli, cli_json
from support.firefox import ENTER, TAB, firefox
from support.plain_runs import plain_run, put
from support.server import serving_store, serving_with_token

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def browser():
    with firefox() as launched:
        yield launched


def test_from_signing_in_to_the_loop_its_score_and_its_session(browser):
    runpy.run_path(str(Path(__file__).parents[2] / "examples/doubled_bill.py"))["fill"](days=2)
    key = cli_json("keys", "create", "--project=helpdesk", "--role=admin")["key"]
    with serving_store("spanloom.db", auth=True) as url:
        browser.open(url)
        browser.type("[name=key]", key + ENTER)
        browser.click(".screens a", "Overview")
        browser.click(".choice button", "user")
        browser.find(".ranking tbody tr:first-child", "customer-23")
        browser.click(".large a[data-series='0']")
        browser.find(".pill", "User: customer-23")
        browser.type("[type=search]", "pendin")
        browser.find(".excerpt mark", "Pendin")
        browser.click("tbody .what a")
        browser.find(".findings", "track_parcel was called 24 times")
        browser.click(".labels button", "Add a score")
        browser.type("[name=name]", f"verdict{TAB}stuck{ENTER}")
        browser.find(".scores li", "verdict stuck")
        browser.click(".labels a", "Session")
        browser.find(".bubble", "I could not find out")
        browser.back()
        browser.back()
        browser.find(".total", "1 run")
    assert [run.user_id for run in spanloom.search_runs(score="verdict=stuck")] == ["customer-23"]


def test_the_printed_address_signs_in(browser):
    put(None, plain_run(1))
    with serving_with_token("spanloom.db") as token:
        browser.open(token.url)
        browser.find("main", "Look in the terminal")
        browser.open(f"{token.url}/#token={token.secret}")
        browser.find("tbody .what a", "run 1")


def test_an_offline_page(browser):
    put(None, plain_run(1, session_id="s1", asked="How much?", result='{"price": 1.10}'))
    assert cli("view", "--session=s1").status == 0
    browser.open(Path("trace.html").absolute().as_uri())
    browser.find(".turn", "How much?")
    browser.click(".receipt a")
    browser.click("[role=treeitem]", "look")
    browser.find(".inspector", "1.10")
    browser.click(".tabs a", "Cost")
    browser.find(".stage table", "$0.01")
