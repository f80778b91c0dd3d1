"""The named texts through which processes agree."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from spanloom import HttpSink
from spanloom.stores import open_store
from support.cli import cli_json
from support.server import serving_store

pytestmark = pytest.mark.slow


def test_no_change_is_lost_in_a_race(shared_uri):
    def count_to_five(_):
        with open_store(shared_uri) as store:
            done = 0
            while done < 5:
                old = store.shared_values("zähler").get("zähler")
                done += store.swap_value("zähler", old, str(int(old or 0) + 1))

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(count_to_five, range(3)))
    with open_store(shared_uri) as store:
        assert store.shared_values("") == {"zähler": "15"}
        assert not store.swap_value("zähler", "14", None)
        assert store.swap_value("zähler", "15", None)
        assert store.shared_values("") == {}


def test_each_projects_keys_have_values_of_their_own():
    create = "keys", "create", "--role=admin", "--uri=server.db", "--project"
    keys = [cli_json(*create, project)["key"] for project in ("a", "a/b")]
    with serving_store(auth=True) as url:
        one, other = (HttpSink(url, api_key=key) for key in keys)
        assert other.swap_value("name", None, "theirs")
        assert one.shared_values("") == {}
        assert one.swap_value("b/name", None, "ours")
        assert other.shared_values("") == {"name": "theirs"}
        one.close()
        other.close()
