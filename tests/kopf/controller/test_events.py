"""An event's object is decoded only for a handler that reads it."""

import functools
from types import FunctionType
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


class Proxy:
    """A decorator that passes for the function that it wraps, as wrapt's do."""

    __class__ = FunctionType

    def __init__(self, fn):
        self.__wrapped__ = fn

    def __getattr__(self, name):
        return getattr(self.__wrapped__, name)

    def __call__(self, **kwargs):
        return kwargs["event"], self.__wrapped__(**kwargs)


class Handlers:
    def named(self, name, **_):
        return name


@pytest.mark.parametrize(
    ("fn", "filters", "expected"),
    [
        (named, {}, False),
        (lambda body, type, **kwargs: body, {}, False),
        (functools.partial(named, extra=1), {}, False),
        (named, {"when": named, "labels": {"a": "b", "c": kopf.PRESENT}}, False),
        (Handlers().named, {}, False),
        (raw, {}, True),
        (Proxy(named), {}, True),
        (lambda name, **kwargs: named(**vars()), {}, True),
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
    ("arguments", "event"),
    [("event, **_", "event"), ("**kwargs", "kwargs['event']"), ("**_", "locals()['_']['event']")],
)
def test_the_event_has_a_plain_dict_however_it_is_reached(widgets, run_operator, arguments, event):
    source = f"""
    @kopf.on.event(GROUP, "v1", "widgets")
    def heard({arguments}):
        body = {event}["object"]
        record("heard", spec=body["spec"], is_dict=type(body) is dict)
    """
    widgets.create("a", {"size": 1})
    operator = run_operator(operator_source(source))
    assert eventually(lambda: operator.calls("heard"))[0] == {"spec": {"size": 1}, "is_dict": True}
