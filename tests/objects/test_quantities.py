import copy
import decimal
import pickle
import random
from decimal import Decimal

import pytest

from tidewheel import Quantity
from tidewheel.objects.codec import plain_copy


@pytest.mark.parametrize(
    ("given", "value"),
    [
        ("100m", "0.1"),
        ("1.5Gi", "1610612736"),
        ("+.5k", "500"),
        ("-2.M", "-2000000"),
        ("1E", "1e18"),
        ("1E3", "1000"),
        ("12e-2", "0.12"),
        ("0.1n", "1e-9"),
        ("8Ei", str(2**63)),
        (3, "3"),
        (0.1, "0.1"),
        (1e-7, "1e-7"),
        (Decimal("2.50"), "2.5"),
    ],
)
def test_a_quantity_has_its_exact_value_and_keeps_its_spelling(given, value):
    with decimal.localcontext(prec=2):
        quantity = Quantity(given)
    assert (quantity.value, str(quantity)) == (Decimal(value), str(given))
    assert plain_copy({"q": quantity}) == {"q": given if type(given) is int else str(given)}
    assert repr(copy.deepcopy(quantity)) == repr(pickle.loads(pickle.dumps(quantity))) == repr(quantity)


@pytest.mark.parametrize(
    "text",
    ["", "Gi", "1GB", "1K", "1gi", "1 Gi", "1\n", "1,5", "1e", "1e1.5", "\u0661", "1e999999999", "9" * 5000, "nan"],
)
def test_other_text_is_refused(text):
    with pytest.raises(ValueError, match="is not a quantity such as"):
        Quantity(text)
    assert Quantity(1) != text


def test_results_take_the_largest_exact_suffix():
    results = [
        (Quantity("1Gi") + "512Mi", "1536Mi"),
        (Quantity("500m") + "1500m", "2"),
        ("1" - Quantity("100m"), "900m"),
        (sum([Quantity("1Gi"), Quantity("1Gi")]), "2Gi"),
        (Quantity("1Gi") - "1024Mi", "0"),
        (Quantity("1Gi") / 4, "256Mi"),
        (Quantity("1Ki") + 1, "1025"),
        (0.1 * Quantity("3"), "300m"),
        (Quantity(1) / 3, "333333334n"),
        (-Quantity("1.5k"), "-1500"),
    ]
    assert [str(result) for result, _ in results] == [text for _, text in results]
    assert (int(Quantity("100m")), float(Quantity("250m")), bool(Quantity("0Gi"))) == (1, 0.25, False)
    with pytest.raises(TypeError):
        Quantity(1) * Quantity(1)
    with pytest.raises(TypeError):
        Quantity(True)


def test_quantities_compare_and_add_by_value():
    assert Quantity("1000m") == Quantity(1) == "1" != Quantity("1Ki")
    assert len({Quantity("1000m"), Quantity(1), Quantity("1e0")}) == 1
    assert Quantity("900M") < "1G" < Quantity("1Gi") <= 2**30
    chance = random.Random(1)
    for _ in range(300):
        a, b = (Quantity(f"{chance.randint(-999, 999) / 8}{chance.choice(['u', 'm', '', 'Mi', 'G'])}") for _ in "ab")
        assert ((a + b).value, a + b - b, a < b) == (a.value + b.value, a, a.value < b.value)
