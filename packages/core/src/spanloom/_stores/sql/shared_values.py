"""Named texts through which the processes that share a database agree."""

from spanloom._stores.sql.database import SqlDatabase, as_str


def read(database: SqlDatabase, prefix: str) -> dict[str, str]:
    """Read the values whose names begin with `prefix`."""
    with database.reading() as db:
        # A reader leaves an older format as it is.
        if db is None or not db.has_table("shared_values"):
            return {}
        rows = db.run("SELECT name, value FROM shared_values")
    found = {as_str(name): as_str(value) for name, value in rows}
    return {name: value for name, value in found.items() if name.startswith(prefix)}


def swap(database: SqlDatabase, name: str, old: str | None, new: str | None) -> bool:
    """Replace a value if it is still `old`. No other writer comes in between."""
    with database.writing(patient=True, alone=True) as db:
        rows = db.run("SELECT value FROM shared_values WHERE name = ?", [db.text(name)])
        stored = as_str(rows[0][0]) if rows else None
        if stored != old:
            return False
        db.run("DELETE FROM shared_values WHERE name = ?", [db.text(name)])
        if new is not None:
            db.run("INSERT INTO shared_values VALUES (?, ?)", [db.text(name), db.text(new)])
        return True
