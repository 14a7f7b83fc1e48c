"""A random operator and random steps for it, from a seed.

Retries have no delay and each step waits for the one before, so that a seed has one right outcome.
"""

_STORAGES = [
    "pass",
    "pass",
    "p.progress_storage = kopf.StatusProgressStorage(); p.diffbase_storage = kopf.StatusDiffBaseStorage()",
    "p.progress_storage = kopf.SmartProgressStorage(prefix='example.com', verbose=True)",
    "p.diffbase_storage = kopf.AnnotationsDiffBaseStorage(prefix='example.com', ignored_fields=['spec.b'])",
]
_FIELDS = ["spec.a", "spec.a", "spec.b", "spec.map", "spec.map.x", "spec", "metadata.labels.tier", "status.phase"]
_VALUES = ["1", "2", "kopf.PRESENT", "kopf.ABSENT", "lambda value, **_: value != 1"]
_FAILURES = ["again(delay=0)", "again(delay=0)", "ValueError('boom')"]
_ENDINGS = [
    "None",
    "None",
    "7",
    "{'key': [1]}",
    "kopf.PermanentError('no')",
    "lambda spec, **_: {'a': spec.get('a')}",
    "lambda patch, retry, **_: patch.status.update(retry=retry)",
    "lambda memo, **_: memo.update(n=memo.get('n', 0) + 1) or memo.n",
    "lambda patch, **_: patch.meta.annotations.update(by='handler')",
]
# They record nothing, but bear on the finalizer, the essence, the arguments and the order of work.
_BYSTANDERS = [
    "kopf.on.event(*W, id='quiet_event', field='status.phase')(lambda **_: None)",
    "kopf.index(*W, id='quiet_index', field='status.other')(lambda name, **_: name)",
    "kopf.timer(*W, id='quiet_timer', initial_delay=3600, labels={'tier': 'b'})(lambda **_: None)",
    "@kopf.daemon(*W, field='spec.b', value=1)\nasync def quiet_daemon(stopped, **_):\n    await stopped.wait()",
]


def operator(rng):
    lines = [
        "@kopf.on.startup()",
        "def configure(settings, **_):",
        "    p, settings.execution.default_backoff = settings.persistence, 0",
        # After a write that changes nothing, Kopf waits all this time for a version that it has already seen.
        "    p.consistency_timeout = 5",
        f"    {rng.choice(_STORAGES)}",
        f"kopf.set_default_lifecycle(kopf.lifecycles.{rng.choice(['asap', 'asap', 'one_by_one', 'all_at_once'])})",
        "spy(kopf.on.create, 'anchored', **case('anchor'))",
    ]
    for number in range(rng.randint(3, 8)):
        kind = rng.choice(["create", "create", "update", "update", "field", "delete", "resume"])
        lines += _handler(rng, f"kopf.on.{kind}", f"{kind}{number}", kind, depth=0)
    lines += [line for line in _BYSTANDERS if rng.random() < 0.25]
    return "\n".join(lines) + "\n"


def _handler(rng, decorator, name, kind, depth):
    lines, script = [], rng.choices(_FAILURES, k=rng.choice([0, 0, 0, 1, 2]))
    if depth < 2 and rng.random() < 0.2:
        lines.append(f"def {name}(**_):")
        for letter in "ab"[: rng.randint(1, 2)]:
            lines += [f"    {line}" for line in _handler(rng, "kopf.subhandler", name + letter, "sub", depth + 1)]
        script.append(name)
    else:
        script.append(rng.choice(_ENDINGS))
    options = [f"{key}={value}" for key, value in _options(rng, kind).items()]
    return [*lines, f"spy({', '.join([decorator, repr(name), *script, *options])})"]


def _options(rng, kind):
    offers = {
        "labels": (0.25, ["{'tier': 'a'}", "{'tier': kopf.PRESENT}", "{'tier': kopf.ABSENT}"]),
        "annotations": (0.1, ["{'note': kopf.ABSENT}", "{'note': lambda value, **_: value != 'a'}"]),
        "when": (0.15, ["lambda spec, **_: spec.get('a') != 2", "lambda spec, **_: 'b' in spec"]),
        "field": (1 if kind == "field" else 0.25, [*map(repr, _FIELDS)]),
        "retries": (0.15, [1, 2, 3]),
        "errors": (0.15, ["kopf.ErrorsMode.IGNORED", "kopf.ErrorsMode.PERMANENT"]),
        "optional": (0.3 * (kind == "delete"), [True]),
        "deleted": (0.5 * (kind == "resume"), [True]),
    }
    options = {key: rng.choice(values) for key, (chance, values) in offers.items() if rng.random() < chance}
    if "field" in options:
        choices = [[], [], ["value"], *([["old"], ["new"], ["old", "new"]] if kind in ("update", "field") else [])]
        options.update({key: rng.choice(_VALUES) for key in rng.choice(choices)})
    return options


def steps(rng, count=20):
    """Steps as (verb, object's name, argument). Those between "stop" and "start" meet no operator."""
    found, existing, doomed, running = [], set(), set(), False
    while len(found) < count or not running:
        name, roll = rng.choice(["one", "two"]), rng.random()
        if roll < (0.12 if running else 0.35):
            found.append(("stop", None, None) if running else ("start", None, rng.random() < 0.25))
            running = not running
            doomed.clear()
        elif name in doomed:
            continue
        elif name not in existing:
            found.append(("create", name, {"a": rng.choice([1, 2]), **rng.choice([{}, {"b": 1}, {"map": {"x": 1}}])}))
            existing.add(name)
        elif roll > 0.87:
            found.append(("delete", name, None))
            existing.remove(name)
            doomed.update([] if running else [name])
        else:
            found.append(("patch", name, _patch(rng)))
    return found


def _patch(rng):
    def value():
        return rng.choice([1, 2, None])

    def text():
        return rng.choice(["a", "b", None])

    return rng.choice(
        [
            {"spec": {"a": value()}},
            {"spec": {"a": value(), "b": value()}},
            {"spec": {"map": rng.choice([None, {}, {"x": value()}, {"y": [value()]}])}},
            {"metadata": {"labels": {"tier": text()}}},
            {"metadata": {"labels": {"tier": text()}}, "spec": {"a": value()}},
            {"metadata": {"annotations": {"note": text()}}},
            {"status": {"phase": value()}},
        ]
    )
