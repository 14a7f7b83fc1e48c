"""An application's tests. They know nothing of Tidewheel: the driver reads PGHOST and its kin."""

import psycopg
import pytest


@pytest.fixture
def database():
    with psycopg.connect(autocommit=True) as connection:
        yield connection


def test_the_products_are_seeded(database):
    assert database.execute("SELECT count(*) FROM products").fetchone() == (3,)


def test_an_order_is_totalled(database):
    """It commits, so it passes only in a database that nobody has used."""
    database.execute("INSERT INTO orders (product, quantity) SELECT id, 2 FROM products WHERE name = 'rope'")
    total = database.execute("SELECT sum(quantity * cents) FROM orders JOIN products ON product = products.id")
    assert total.fetchone() == (600,)
