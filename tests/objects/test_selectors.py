import pytest

from tests.support import ApiError
from tidewheel.objects.selectors import (
    SelectorError,
    check_fields,
    format_label_selector,
    format_labels,
    name_selector,
    parse_labels,
)

LABELS = {"bare": {}, "one": {"a": "x", "n": "5"}, "two": {"a": "y", "example.com/b": ""}, "word": {"in": "notin"}}
LABEL_SELECTORS = [
    *("", " ", "a", "!a", "! a", "a=x", "a==x", " a = x ", "a!=x", "a=", "example.com/b=", "a=x,n", "n>4", "n<5"),
    *("a in (x,y)", "a in(x)", "a notin (x)", "a in ()", "a in (x,)", "a in ( x , y ), !n", "in=notin", "in"),
    *("a=x,", ",a", "a,,n", "a=x y", "a in x", "a in (x", "a in (x y)", "ain(x)", "a===x", "!a=x", "=x", "!", "a:x"),
    *("a=-x", "a=x/y", "A.com/b", "a/b/c", "/a", "n>x", "n>", "a=\u00e9", "a='x'", "a=" + "x" * 64, "a=x;n"),
]
FIELD_SELECTORS = [
    *("metadata.name=one", "metadata.name==one", "metadata.name!=one", "metadata.name=", "metadata.name=one,"),
    *(r"metadata.name=a\,b", r"metadata.name=a\b", "metadata.name", "metadata.name=a=b", "metadata.name in (a)"),
]


def ask(kind, **query):
    try:
        return {body["metadata"]["name"] for body in kind.list(**query)} & LABELS.keys()
    except ApiError as error:
        return error.status


def test_label_selectors_mean_what_they_mean_to_the_server(builtin):
    def ours(text):
        try:
            terms = parse_labels(text)
        except SelectorError:
            return 400
        return {name for name, labels in LABELS.items() if all(term.holds(labels) for term in terms)}

    maps = builtin("configmaps")
    for name, labels in LABELS.items():
        maps.create(name, labels=labels)
    assert {text: ours(text) for text in LABEL_SELECTORS} == {
        text: ask(maps, labelSelector=text) for text in LABEL_SELECTORS
    }


def test_field_selectors_are_refused_as_the_server_refuses_them(builtin):
    def refused(text):
        try:
            check_fields(text)
        except SelectorError:
            return True
        return False

    maps = builtin("configmaps")
    assert {text: refused(text) for text in FIELD_SELECTORS} == {
        text: ask(maps, fieldSelector=text) == 400 for text in FIELD_SELECTORS
    }


def test_any_name_can_be_selected(builtin):
    roles = builtin("roles", "rbac.authorization.k8s.io/v1")
    roles.create("a,b=c\\d")
    assert len(roles.list(fieldSelector=name_selector("a,b=c\\d"))) == 1


def test_an_error_names_the_place():
    with pytest.raises(SelectorError, match="at character 9"):
        parse_labels("app=web,tier:db")


@pytest.mark.parametrize("labels", [{"a": 1}, {"a": "x,b=y"}, {"a b": "x"}])
def test_labels_cannot_change_the_meaning_of_their_selector(labels):
    with pytest.raises(SelectorError):
        format_labels(labels)


def test_a_workloads_selector_becomes_text():
    terms = [{"key": "b", "operator": "NotIn", "values": ["x", "y"]}, {"key": "c", "operator": "DoesNotExist"}]
    assert format_label_selector({"matchLabels": {"a": "1"}, "matchExpressions": terms}) == "a=1,b notin (x,y),!c"
