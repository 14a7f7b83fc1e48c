"""An event's object is decoded only for a handler that reads it."""

import functools
from unittest.mock import Mock

import pytest

from tests.support import eventually
from tests.support.sources import operator_source
from tidewheel import kopf
from tidewheel.kopf._registry.arguments import takes_the_event
from tidewheel.kopf._registry.handlers import EventHandler, registered


def named(name, **_):
    return name


def raw(event, **_):
    return event


@pytest.mark.parametrize(
    ("fn", "filters", "expected"),
    [
        (named, {}, False),
        (lambda body, type, **kwargs: body, {}, False),
        (functools.partial(named, extra=1), {}, False),
        (named, {"when": named, "labels": {"a": "b", "c": kopf.PRESENT}}, False),
        (raw, {}, True),
        (lambda **kwargs: named(**kwargs), {}, True),
        (lambda **kwargs: lambda: kwargs, {}, True),
        (Mock(), {}, True),
        (dict, {}, True),
        (named, {"when": kopf.not_(raw)}, True),
        (named, {"labels": {"a": lambda value, event, **_: event}}, True),
        (named, {"annotations": {"a": lambda value, event, **_: event}}, True),
        (named, {"field": "spec.a", "value": lambda value, event, **_: event}, True),
    ],
)
def test_whether_a_handler_takes_the_event(fn, filters, expected):
    registry = kopf.OperatorRegistry()
    kopf.on.event("pods", id="it", registry=registry, **filters)(fn)
    [handler] = registered(registry, EventHandler)
    assert takes_the_event(handler) == expected


@pytest.mark.parametrize(
    ("arguments", "event", "is_dict"),
    [("event, **_", "event", True), ("**kwargs", "kwargs['event']", True), ("**_", "locals()['_']['event']", False)],
)
def test_the_event_has_its_object_however_it_is_reached(widgets, run_operator, arguments, event, is_dict):
    source = f"""
    @kopf.on.event(GROUP, "v1", "widgets")
    def heard({arguments}):
        body = {event}["object"]
        record("heard", spec=body["spec"], is_dict=type(body) is dict)
    """
    widgets.create("a", {"size": 1})
    operator = run_operator(operator_source(source))
    assert eventually(lambda: operator.calls("heard"))[0] == {"spec": {"size": 1}, "is_dict": is_dict}
