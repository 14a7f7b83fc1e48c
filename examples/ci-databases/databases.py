"""A database with a role of the same name, which alone may connect to it. Every function is safe to repeat."""

from contextlib import contextmanager
from pathlib import Path

import psycopg
from psycopg.sql import SQL, Identifier

MIGRATIONS = Path(__file__).with_name("migrations")


def create(url: str, name: str) -> tuple[str, int]:
    """Make the database afresh, migrated and seeded, and return the server's host and port. Nobody can log in yet."""
    with _administering(url, name) as admin:
        # An attempt that was cut short may have left either half made.
        _drop(admin, name)
        _execute(
            admin,
            name,
            "CREATE ROLE {name} NOLOGIN",
            "GRANT {name} TO CURRENT_USER",
            # Every role may connect to a new database, so it stays shut until that right is revoked. The role does not
            # own it, since an owner could make it a template, which cannot be dropped.
            "CREATE DATABASE {name} TEMPLATE template0 ALLOW_CONNECTIONS false",
            "REVOKE ALL ON DATABASE {name} FROM PUBLIC",
            "GRANT ALL ON DATABASE {name} TO {name}",
            "ALTER DATABASE {name} ALLOW_CONNECTIONS true",
        )
        with psycopg.connect(url, dbname=name) as database:
            _execute(database, name, "ALTER SCHEMA public OWNER TO {name}", "SET ROLE {name}")
            for migration in sorted(MIGRATIONS.glob("*.sql")):
                database.execute(migration.read_text(encoding="utf-8-sig"))
        return admin.info.host, admin.info.port


def admit(url: str, name: str, password: str) -> None:
    with _administering(url, name) as admin:
        # The server gets only a salted hash, so the password cannot reach its log.
        verifier = admin.pgconn.encrypt_password(password.encode(), name.encode(), b"scram-sha-256").decode()
        admin.execute(SQL("ALTER ROLE {} LOGIN PASSWORD {}").format(Identifier(name), verifier))


def drop(url: str, name: str) -> None:
    with _administering(url, name) as admin:
        _drop(admin, name)


def _drop(admin: psycopg.Connection, name: str) -> None:
    _execute(admin, name, "DROP DATABASE IF EXISTS {name} WITH (FORCE)", "DROP ROLE IF EXISTS {name}")


@contextmanager
def _administering(url: str, name: str):
    with psycopg.connect(url, autocommit=True) as admin:
        # The server may still be working on a statement of an attempt that was killed.
        admin.execute("SELECT pg_advisory_lock(hashtextextended(%s, 0))", [name])
        yield admin


def _execute(connection: psycopg.Connection, name: str, *statements: str) -> None:
    for statement in statements:
        connection.execute(SQL(statement).format(name=Identifier(name)))
