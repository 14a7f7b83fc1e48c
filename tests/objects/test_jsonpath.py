import json
import re
import subprocess
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.values import quick
from tidewheel.objects.jsonpath import JsonPathError, parse_jsonpath

SPEC = {
    "items": [
        {"name": "a", "size": 1, "limit": 1, "on": True, "ratio": 0.5, "tags": ["x", "y"]},
        {"name": "b c", "size": 2, "limit": 1, "on": False, "ratio": 1.5, "tags": ["z"]},
        {"name": "d)]=", "size": 3, "limit": 5, "extra": {"name": "deep"}},
    ],
    "labels": {"app.example.com/name": "web"},
    "one": {"two": {"three-3": 3}},
}
BODY = {"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "w"}, "spec": SPEC}

AS_IN_KUBECTL = [
    "{.spec.one}",
    "{$.spec.one.two.three-3}",
    "{@.spec.one}",
    "{ .spec.one }",
    "{.spec.absent.deeper}",
    "{.spec.items.name}",
    "{.spec.one.*}",
    r"{.spec.labels.app\.example\.com/name}",
    r"{.spec.labels['app\.example\.com/name']}",
    "{['spec']['one']}",
    "{.spec['one.two']}",
    "{.spec.items[0].name}",
    "{.spec.items[-1].name}",
    "{.spec.items[*].tags[*]}",
    "{.spec.items.*.size}",
    "{.spec.items[1:].size}",
    "{.spec.items[:-1].size}",
    "{.spec.items[::2].size}",
    "{.spec.items[2,0].size}",
    "{.spec.items[*]['name','size']}",
    "{.spec.items..name}",
    "{..three-3}",
    '{.spec.items[?(@.name=="b c")].size}',
    "{.spec.items[?(@.name == 'a')].size}",
    '{.spec.items[?(@.name!="a")].size}',
    '{.spec.items[?(@.name=="d)]=")].size}',
    '{.spec.items[?(@.name>"a")].size}',
    "{.spec.items[?(@.size>=2)].name}",
    "{.spec.items[?(@.size<@.limit)].name}",
    "{.spec.items[?(@.ratio>1.0)].name}",
    "{.spec.items[?(@.on==false)].name}",
    "{.spec.items[?(@.on!=true)].name}",
    "{.spec.items[?(@.extra)].size}",
    '{.spec.items[?(@.tags[0]=="z")].size}',
    '{.spec.items[0].tags[?(@=="y")]}',
]


def test_it_finds_what_kubectl_finds(cluster):
    """One template holds every path, since kubectl is slow to start."""
    template = "".join(path + '{"\\n"}' for path in AS_IN_KUBECTL)
    command = [cluster.kubectl, "label", "--local", "-f", "-", "a=b", "-o", f"jsonpath={template}"]
    printed = subprocess.check_output(command, input=json.dumps(BODY), text=True)

    def show(value):
        return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), sort_keys=True)

    ours = {path: " ".join(map(show, parse_jsonpath(path).find(BODY))) for path in AS_IN_KUBECTL}
    assert ours == dict(zip(AS_IN_KUBECTL, printed.splitlines(), strict=True))


@pytest.mark.parametrize("path", ["data.two", ".data.two", "{data.two}", "{.data.two}"])
def test_the_relaxed_forms_are_those_of_kubectl_wait(cluster, builtin, namespace, path):
    builtin("configmaps").create("a", data={"two": "2"})
    command = [cluster.kubectl, "--kubeconfig", cluster.kubeconfig, "wait", "-n", namespace, "configmap/a"]
    assert "condition met" in subprocess.check_output([*command, f"--for=jsonpath={path}=2"], text=True)
    assert parse_jsonpath(path).find(builtin("configmaps").get("a")) == ["2"]


@pytest.mark.parametrize(
    ("text", "found"),
    [
        (".spec.items[7]", []),
        (".spec.one[0]", []),
        (".spec.one[?(@.a)]", []),
        ('.spec.items[?(@.size=="1")]', []),
        (".spec.items[?(@.on==1)]", []),
        (".spec.items[?(@.ratio>1)].name", ["b c"]),
        (".spec.labels['app.example.com/name']", ["web"]),
        ('.spec["one"].two.three-3', [3]),
    ],
)
def test_where_kubectl_gives_up(text, found):
    assert parse_jsonpath(text).find(BODY) == found


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "at its end: expected a field"),
        ("{}", "character 2: expected a field"),
        ("{.a", "the closing '}'"),
        ("{.a}{.b}", "character 5: expected the end"),
        (".a.", "expected a field after '.'"),
        (".a[x]", "character 4: expected an index"),
        (".a[0", "closing ']'"),
        (".a[::0]", "step"),
        (".a[?(@.type==Ready)]", "character 14: expected @.field"),
        (".a[?(@.b=1)]", "character 9: expected one of =="),
        (".a[?(@.b==1 && @.c==2)]", "one comparison"),
        (".a" + "[?(@" * 500, "nested"),
        (".a" * 3000, "longer than"),
    ],
)
def test_an_error_names_the_place(text, said):
    with pytest.raises(JsonPathError, match=re.escape(said)):
        parse_jsonpath(text)


def test_work_does_not_multiply_with_each_step():
    nested = 1
    for _ in range(60):
        nested = [nested]
    assert parse_jsonpath(".a" + "[0,0]" * 60).find({"a": nested}) == [1, 1]
    assert parse_jsonpath("..*" * 30).find(nested)[-1] == 1


TOKENS = [*".[]{}*@$,:'\"\\ -01", "..", "[?(", ")]", "==", "<", ".spec", ".items", ".size", "true"]


@quick
@given(st.lists(st.sampled_from(TOKENS), max_size=10).map("".join))
def test_any_text_is_refused_or_can_be_followed(text):
    with suppress(JsonPathError):
        assert isinstance(parse_jsonpath(text).find(BODY), list)
