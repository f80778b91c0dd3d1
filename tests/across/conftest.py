from stores.conftest import store  # noqa: F401
