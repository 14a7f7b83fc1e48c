import pytest

from tidewheel.objects.namespaces import is_plain, matches, unreachable

NAMES = ["default", "team-a", "team-a-test", "team-b-test"]


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("default", ["default"]),
        ("*", NAMES),
        ("team-?", ["team-a"]),
        ("team-[b-z]*", ["team-b-test"]),
        ("Team-*", []),
        ("!team-*", ["default"]),
        ("team-*, !*-test", ["team-a"]),
        ("team-*,!*-test,team-a-test", ["team-a", "team-a-test"]),
        ("team-*,team-a-test,!*-test", ["team-a"]),
        ("!team-*,team-a", ["default", "team-a"]),
        ("team-a,default", ["team-a"]),
    ],
)
def test_what_a_pattern_matches(pattern, expected):
    assert [name for name in NAMES if matches(pattern, name)] == expected


def test_only_a_name_is_plain():
    assert list(filter(is_plain, ["team-a", "a*", "a?", "[a]", "a,b", "!a"])) == ["team-a"]


@pytest.mark.parametrize(("pattern", "names"), [("a,b,c", ["b", "c"]), ("a*,!ab*,abc", []), ("a,!b", []), ("a", [])])
def test_names_that_can_never_match_are_found(pattern, names):
    assert unreachable(pattern) == names
