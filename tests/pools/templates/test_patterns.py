import pytest

from tidewheel.pools.templates import TemplateError, fullmatch


@pytest.mark.parametrize(
    ("pattern", "text", "expected"),
    [
        ("/spec/.*", "/spec/vars/a", True),
        ("/spec", "/spec/vars", False),
        ("/spec", "/spec\n", False),
        ("/a|/ab", "/ab", True),
        ("/spec/vars(/.*)?", "/spec/vars", True),
        (r"/spec/(?!secret)\w+", "/spec/secret", False),
        (r"(?i)/[a-z]{2,63}/\d+", "/Items/10", True),
    ],
)
def test_a_pattern_must_match_all_of_the_text(pattern, text, expected):
    assert fullmatch(pattern, text) is expected


@pytest.mark.parametrize("pattern", ["(", "[", "*", r"\p{L}", "((a{999}){999}){999}"])
def test_a_bad_pattern_is_an_error(pattern):
    with pytest.raises(TemplateError, match="invalid pattern"):
        fullmatch(pattern, "a")


def test_a_slow_match_is_stopped_without_quoting_the_text():
    with pytest.raises(TemplateError, match="too long") as raised:
        fullmatch("(a|aa)+", "a" * 200 + "!")
    assert "aaa" not in str(raised.value)
