"""No template reaches Python, changes its data, tells a secret or runs away."""

import copy
import json
import random
import sys
from contextlib import suppress
from datetime import UTC, datetime

import pytest
from jinja2.defaults import DEFAULT_FILTERS, DEFAULT_TESTS

from tidewheel.pools.templates import RenderClock, TemplateError, TemplateScope

NOW = datetime(2030, 1, 31, 12, tzinfo=UTC)
DATA = {"items": [2, 1], "spec": {"list": [1], "map": {"a": 1}}, "secret": "hunter2"}
OVER_BUDGET = "too much work|too large|too long|too wide|too deeply|larger than|longer than|more than|at most|integer"

# Small to make, and with 10^12 leaves to print, hash or compare.
SHARED = "((((1,) * 1000,) * 1000,) * 1000,) * 1000"
DOUBLING = "|".join(["[@,@]"] * 40)
LONG = "('a' * 100000)"

RUNAWAY_EXPRESSIONS = [
    "9 ** (9 ** 9)",
    "(2 ** 1000) * (2 ** 1000)",
    "0x" + "f" * 1000,
    f"{LONG} | int(base=16)",
    "'a' * 10 ** 10",
    "10 ** 10 * [1]",
    "'%9999999999s' % 1",
    "'%*s' % (10 ** 9, 1)",
    "'%.999999999f' | format(1)",
    "'%((a))999999999s' % {'(a)': 1}",
    f"('%(a)s' * 1000) % {{'a': {LONG}}}",
    "'%999999999s' is odd",
    "'{:999999999}'.format(1)",
    "'{:{}}'.format(1, 10 ** 9)",
    f"('{{0}}' * 1000).format({LONG})",
    "'{:%999999Y}'.format(now())",
    "now().strftime('%_999999Y')",
    "now(true, '%999999Y')",
    f"timezone(timedelta(0), {LONG})",
    "'1' | to_datetime('%d ' * 1000)",
    *[f"'a'.{method}(10 ** 10)" for method in ("center", "ljust", "rjust", "zfill")],
    "'\t'.expandtabs(10 ** 9)",
    "'a' | center(width=10 ** 10)",
    "'a\nb' | indent(10 ** 10)",
    f"('a\n' * 1000) | indent({LONG})",
    f"{LONG}.replace('', {LONG})",
    f"{LONG} | replace('a', 'b' * 1000)",
    f"{LONG}.join('a' * 1000)",
    f"range(1000) | join({LONG})",
    f"([{LONG}] * 1000) | join",
    f"{LONG}.rfind('a' * 20000 ~ 'ba')",
    f"{LONG}.strip('b' * 20000 ~ 'a')",
    *[f"range(10 ** 12) | {name}" for name in ("list", "sum", "sort", "max", "join", "reverse", "select", "object")],
    "'a' in range(10 ** 12)",
    "cycler(*range(10 ** 12))",
    "[].extend(range(10 ** 12))",
    "{}.keys() - range(10 ** 12)",
    "[1] | batch(10 ** 10, 0)",
    "[1] | slice(10 ** 10)",
    "([[1] * 1000] * 1000) | sum(start=[])",
    "1 | round(-(10 ** 9))",
    "'a' | round(10, 'ceil')",
    f"[{{'a': {LONG}}}] | sort(attribute='a,' * 1000)",
    f"range(1000) | groupby('a', default={LONG})",
    "'a b' | wordwrap('nan' | float)",
    f"('a ' * 500) | wordwrap(1, wrapstring={LONG})",
    *[f"{LONG} | {name}" for name in ("wordwrap(1)", "urlize", "striptags", "pprint")],
    "[[1]] | tojson(10 ** 9)",
    *[f"({SHARED}) | {name}" for name in ("string", "object", "tojson", "pprint", "unique", "sort", "e")],
    *[f"({SHARED}) {operator} ({SHARED})" for operator in ("==", "<", "in", "~")],
    f"({SHARED}) == ({SHARED}) == 1",
    f"({SHARED}) is eq({SHARED})",
    f"{{({SHARED}): 1}}",
    f"spec[({SHARED})]",
    f"spec.get({SHARED})",
    f"({SHARED}) in spec",
    f"dict([({SHARED}, 1)])",
    f"[[({SHARED}, 1)]] | merge_list_of_dicts",
    f"[({SHARED}, 1)] | json_query('merge(`{{}}`, @)')",
    f"namespace(a={SHARED}) | string",
    f"'%s' % [{SHARED}]",
    f"items.index({SHARED})",
    "'[a]{9999999999}' | strgen",
    "('[ -\U0010ffff]' * 100) | strgen",
    *[
        f"1 | json_query('{DOUBLING}|{last}')"
        for last in ("to_string(@)", "@ == @", "abs(@)", "[]" * 40, "[*]" * 40, "sort(@)")
    ],
    f"[1] | json_query('max_by(@, &({DOUBLING}))')",
    f"1 | json_query('{DOUBLING}') | string",
    "'a' | json_query('pad_left(@, `9999999999`)')",
    "'a' | json_query('@ * `9999999999`')",
    "'%9999999999s' | json_query('@ % `1`')",
    "9 | json_query('" + "|".join(["@ * @"] * 40) + "')",
    "'aa' | json_query('" + "|".join(["join(@, [@, @])"] * 40) + "')",
    f"{LONG} | json_query(\"replace(@, 'a', @)\")",
    "1 | json_query('(' * 2000)",
    "(" * 150 + "1" + ")" * 150,
    "1" + " + 1" * 150,
    "1" + " " * 300_000,
    "[" + "1," * 11_000 + "]",
]
RUNAWAY_TEMPLATES = [
    "{% for a in range(10 ** 6) %}{% for b in range(10 ** 6) %}{% endfor %}{% endfor %}",
    "{% for a in range(10 ** 12) if false %}{% endfor %}",
    "{% set l = [1] %}{% for a in l %}{{ l.append(1) }}{% endfor %}",
    "{% for a in [1] recursive %}{{ loop([1, 1]) }}{% endfor %}",
    "{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}",
    "{% macro m(n) %}{{ m(n - 1) ~ m(n - 1) if n }}{% endmacro %}{{ m(50) }}",
    "{% set ns = namespace(s='a') %}{% for a in range(99) %}{% set ns.s = ns.s ~ ns.s %}{% endfor %}",
    "{% set ns = namespace(s=[1]) %}{% for a in range(99) %}{% set ns.s = ns.s + ns.s %}{% endfor %}",
    "{% set ns = namespace(t=()) %}{% for a in range(9999) %}{% set ns.t = (ns.t,) %}{% endfor %}{{ {ns.t: 1} }}",
    "{% set l = [] %}{{ l.append(l) }}{{ l == [l] }}",
    "{% set captured %}{% for a in range(9999) %}" + "text" * 9999 + "{% endfor %}{% endset %}",
    "{{ 'é' * 600000 }}",
    ["{{ 'a' * 600000 }}"] * 2,
]


def scope():
    return TemplateScope(RenderClock(NOW), {"hidden": "{{ hunter2 hunter2 }}"}, copy.deepcopy(DATA))


@pytest.mark.parametrize("untrusted", [False, True])
@pytest.mark.parametrize("expression", RUNAWAY_EXPRESSIONS, ids=lambda text: text[:50])
def test_a_runaway_expression_is_stopped(expression, untrusted):
    with pytest.raises(TemplateError, match=OVER_BUDGET):
        scope().holds(expression, untrusted=untrusted)


@pytest.mark.parametrize("source", RUNAWAY_TEMPLATES, ids=lambda source: str(source)[:50])
def test_a_runaway_template_is_stopped(source):
    with pytest.raises(TemplateError, match=OVER_BUDGET):
        scope().render(source)


def test_an_untrusted_condition_has_the_smaller_budget():
    expression = "range(5000) | select('odd') | length"
    assert scope().holds(expression)
    with pytest.raises(TemplateError, match="too much work"):
        scope().holds(expression, untrusted=True)


def test_a_large_object_costs_only_what_is_read_of_it():
    state = {"spec": {"phase": "failed"}, "bulk": [{"key": str(number)} for number in range(20_000)]}
    large = TemplateScope(RenderClock(NOW), values={"resources": [{"state": state}]})
    for expression in (
        "resources | json_query(\"[?state.spec.phase == 'failed']\") | length",
        "resources | selectattr('state.spec.phase', 'eq', 'failed') | list | first | default(none) != none",
        "'bulk' in resources[0].get('state')",
    ):
        assert large.holds(expression, untrusted=True)


@pytest.mark.parametrize(
    "expression",
    [
        "''.__class__",
        "''['__class__']",
        "'' | attr('__class__')",
        "[''] | map(attribute='__class__')",
        "'{0.__class__}'.format('')",
        "'{a.__class__}'.format_map({'a': 1})",
        "spec.items.__init__",
        "spec.fromkeys",
        "secret.encode",
        "now.call",
        "datetime.members",
        "datetime.now.__call__",
        "timestamp._at",
        "now().tzinfo.__class__",
        "timezone.utc.fromutc",
        "cycler(1).__init__",
        "(1).to_bytes",
        "self.__init__",
    ],
)
def test_only_listed_attributes_can_be_read(expression):
    with pytest.raises(TemplateError, match="not available"):
        scope().holds(expression)


@pytest.mark.parametrize(
    "source",
    [
        *[f"{{{{ items.{call} }}}}" for call in ("append(1)", "clear()", "pop()", "sort()", "reverse()", "remove(1)")],
        *[f"{{{{ spec.{call} }}}}" for call in ("update(a=1)", "pop('map')", "setdefault('a')", "popitem()")],
        "{{ spec.copy().list.append(1) }}",
        "{{ spec.get('list').append(1) }}",
        "{{ [items].pop().append(1) }}",
        "{{ ([items] | first).append(1) }}",
        "{{ ('a' | int(items)).append(1) }}",
        "{{ (items | truncate).append(1) }}",
        "{{ ([] | sum(start=items)).append(1) }}",
        "{{ (spec | json_query('list')).append(1) }}",
        "{{ (1 | json_query('`[]`')).append(1) }}",
        "{{ [items] | map(':made') }}",
        "{{ items | indent }}",
        "{% set spec.a = 1 %}",
        "{% set spec.a %}text{% endset %}",
        "{% set ns = namespace() %}{% set ns, ns.a = spec, 1 %}",
    ],
)
def test_given_data_cannot_be_changed(source):
    given = scope()
    with pytest.raises(TemplateError):
        given.render(source)
    assert given.values == DATA


@pytest.mark.parametrize("use", ["dict({})", "{} | xmlattr", "{} | dictsort"])
def test_library_code_does_not_call_the_members_of_a_namespace(use):
    with pytest.raises(TemplateError, match=r"not iterable|no attribute"):
        scope().holds(use.format("namespace(keys=cycler([]).next, items=cycler([]).next)"))


@pytest.mark.parametrize(
    "expression",
    [
        "secret",
        "hidden",
        "spec[secret] + 1",
        pytest.param(
            "items.index(secret)",
            marks=pytest.mark.skipif(sys.version_info >= (3, 14), reason="From Python 3.14 this error has no value."),
        ),
        "{}.pop(secret)",
        "[1] | map(secret)",
        "secret | to_datetime",
        "secret | parse_time_interval",
        "timestamp(secret)",
        "secret | json_query('abs(@)')",
        "1 | json_query(secret ~ '(')",
        "timedelta(**{secret: 1})",
    ],
)
def test_the_public_text_of_an_error_holds_no_value(expression):
    with pytest.raises(TemplateError, match="hunter2") as raised:
        scope().holds(expression, untrusted=True)
    assert raised.value.public
    assert "hunter2" not in raised.value.public


def test_a_syntax_error_is_public():
    with pytest.raises(TemplateError, match="unexpected") as raised:
        scope().holds("1 +", untrusted=True)
    assert raised.value.public == str(raised.value)


def test_messages_are_short_and_encodable():
    with pytest.raises(TemplateError) as raised:
        scope().holds("[1] | select('a' * 5000)")
    assert len(str(raised.value)) <= 300
    assert str(TemplateError("\ud800")) == "?"


def test_an_untrusted_condition_cannot_learn_the_text_of_omit():
    known = TemplateScope(RenderClock(NOW), values={"text": scope().render("{{ omit }}.")[:-1]})
    assert known.holds("omit == text")
    assert not known.holds("omit == text", untrusted=True)


def test_any_filter_on_any_values_gives_json_or_a_template_error_and_changes_nothing():
    chance = random.Random(6)
    values = ["items", "spec", "secret", "nope", "none", "2", "-1", "0.5", "10 ** 12", "now()", "spec.get", "[items]"]
    ours = ["bool", "json_query", "merge_list_of_dicts", "object", "strgen", "to_datetime"]
    uses = [f"| {name}" for name in (*DEFAULT_FILTERS, *ours)] + [f"is {n}" for n in DEFAULT_TESTS if n.isalpha()]
    given, succeeded = scope(), 0
    for use in uses * 6:
        arguments = ", ".join(chance.choices(values, k=chance.randrange(3)))
        with suppress(TemplateError):
            source = f"{{% set r = ({chance.choice(values)}) {use}({arguments}) %}}"
            json.dumps(given.render(source + "{{ r.append(0) if r.append is defined }}{{ r }}"), allow_nan=False)
            succeeded += 1
        assert given.values == DATA
    assert succeeded > 50
