"""A claim's author is not trusted, and one broken object holds up no other."""

import pytest

from tests.support import eventually
from tests.support.kinds import served_kind
from tests.support.pools import conditions

YEAR_ZERO = "0000-01-01T00:00:00Z"


def nested(depth):
    value = {}
    for _ in range(depth):
        value = {"a": value}
    return value


def empties(pools):
    for claim in pools.claims.list():
        pools.claims.delete(claim["metadata"]["name"])
    eventually(lambda: not pools.claims.list() and not pools.own_handles() and not pools.things.list())


def test_a_condition_can_neither_run_code_nor_stall_and_counts_as_false(pools, as_claimant, tmp_path):
    as_claimant(pools)
    pools.provider()
    trace = tmp_path / "trace"
    refused = [
        f"cycler.__init__.__globals__.__builtins__.open('{trace}', 'w')",
        "false }}{{ true",
        "9 ** (9 ** 9)",
        "'a' * 10 ** 10",
        "range(10 ** 5) | map('string') | map('center', 10 ** 5) | list",
        "spec.update({'a': 1}) is none",
    ]
    for number, when in enumerate(refused):
        pools.claim(f"c{number}", autoDelete={"when": when})
    for number in range(1, len(refused)):
        assert "autoDelete.when counts as false" in conditions(pools.ready(f"c{number}"))["Ready"][2]
    pools.ready("c0")
    assert not trace.exists()
    eventually(lambda: ("Warning", "ConditionFailed") in pools.events("c1"))


def test_what_an_author_writes_is_never_evaluated(pools, as_claimant):
    as_claimant(pools)
    text = "{{ 7 * 7 }}"
    definition = {"spec": {"size": 1, "text": "{{ size }}", "again": "{{ through }}"}}
    override = pools.override(spec={"copy": "{{ resource_template.spec.text }}"})
    pools.provider(
        template={"enable": True, "definition": definition}, vars={"through": "{{ size }}"}, override=override
    )
    pools.claim(values={"size": text})
    pools.claim("listed", resources=[pools.entry("p", {"spec": {"size": 1, "text": text, "again": text}})])
    for name in ("c", "listed"):
        assert pools.thing(name)["spec"] == {"size": 1, "text": text, "again": text, "copy": text}


def test_an_object_that_an_author_names_is_neither_shown_nor_changed_nor_deleted(pools, as_claimant):
    as_claimant(pools)
    victim = pools.things.create("victim", {"size": 1})
    definition = {"metadata": {"name": "{{ size }}"}, "spec": {"size": 2}}
    pools.provider(override=pools.override(None), template={"definition": definition})
    pools.claim(values={"size": "victim"})
    pools.claim("listed", resources=[pools.entry("p", {"metadata": {"name": "victim"}, "spec": {"size": 2}})])
    for name in ("c", "listed"):
        assert not {"state", "reference"} & set(
            pools.shows(name, "Stalled", "True", "NotAdopted")["status"]["resources"][0]
        )
    pools.ask(size="free")
    pools.ready()
    # Nor one that takes the place of its own later on.
    pools.things.patch("free", {"metadata": {"annotations": None}})
    assert "state" not in pools.shows("c", "Stalled", "True", "NotAdopted")["status"]["resources"][0]
    for name in ("c", "listed"):
        pools.claims.delete(name)
    eventually(lambda: not pools.own_handles())
    assert pools.things.get("victim") == victim
    assert pools.things.get("free")


def test_a_secrets_data_reaches_no_status(pools, api):
    secret = pools.override(apiVersion="v1", kind="Secret", stringData={"key": "hunter2"})
    summary = {"key": "{{ resources[0].state.data.key | default('hidden') }}"}
    pools.provider(
        override=secret, template={"enable": True}, readinessCheck="'key' in data", statusSummaryTemplate=summary
    )
    pools.claim()
    status = pools.ready()["status"]
    name = status["resources"][0]["state"]["metadata"]["name"]
    stored = served_kind(api, "v1", "secrets", pools.namespace).get(name)["data"]["key"]
    assert status["summary"] == {"key": "hidden"}
    assert not any(each in f"{status} {pools.handle_of()}" for each in (stored, "hunter2"))


def test_a_claim_that_is_too_much_or_makes_no_sense_says_so_and_can_be_deleted(pools, as_claimant):
    as_claimant(pools)
    pools.provider()
    any_kind = {"openAPIV3Schema": {"properties": {"kind": {"type": "string"}}}}
    pools.provider("open", override={"metadata": {"namespace": pools.namespace}}, template=None, validation=any_kind)
    own_kind = {"apiVersion": f"{pools.domain}/v1", "kind": "ResourceHandle", "spec": {}}
    cases = {
        "many": ("Invalid", {"resources": [pools.entry()] * 101}),
        "deep": ("Invalid", {"values": {"size": nested(500)}}),
        "twice": ("Invalid", {"resources": [pools.entry("p", {"spec": {"size": 1}})] * 2}),
        "start": ("Invalid", {"lifespan": {"start": YEAR_ZERO}}),
        "end": ("Invalid", {"lifespan": {"end": "9999-12-31T23:59:59-12:00"}}),
        "path": ("ProviderNotFound", {"provider": {"name": "../../secrets"}}),
        "blank": ("ProviderNotFound", {"provider": {"name": ""}}),
        "kindless": ("Invalid", {"resources": [pools.entry("open")]}),
        "handle": ("Forbidden", {"resources": [pools.entry("open", own_kind)]}),
    }
    for name, (_, spec) in cases.items():
        pools.claim(name, **spec)
    pools.claim(lifespan={"end": "9999-12-31T23:59:59Z"})
    for name, (reason, _) in cases.items():
        pools.shows(name, "Stalled", "True", reason)
    pools.ready()
    pools.ask(size=nested(800))
    pools.shows("c", "Stalled", "True", "Invalid")
    empties(pools)


def test_a_broken_provider_shows_on_its_own_claims_alone(pools):
    schema = {"name": "size", "default": {"value": 1}, "validation": {"openAPIV3Schema": {"type": 7}}}
    cases = {
        "syntax": ("TemplateFailed", {"template": {"definition": {"a": "{{"}}}),
        "override": ("TemplateFailed", {"override": pools.override("{{ absent }}")}),
        "cycle": ("LinkCycle", {"linkedResourceProviders": [{"name": pools.name("cycle")}]}),
        "link": ("ProviderNotFound", {"linkedResourceProviders": [{"name": "absent"}]}),
        "limit": ("TemplateFailed", {"lifespan": {"default": "soon"}}),
        "filter": ("TemplateFailed", {"updateFilters": [{"pathMatch": "("}]}),
        "schema": ("Invalid", {"parameters": [schema, {}]}),
        "label": ("RequestFailed", {"resourceClaimLabels": {"a": "not a label"}}),
        "nowhere": ("Invalid", {"override": {**pools.override(), "metadata": {}}}),
        "huge": ("RequestFailed", {"linkedResourceProviders": [{"name": pools.name("big")}] * 4}),
    }
    pools.provider("big", template={"definition": {"a": "{{ 'a' * 900000 }}"}})
    pools.provider()
    for name, (_, spec) in cases.items():
        pools.claim(name, provider={"name": pools.provider(name, **spec)})
    pools.claim()
    pools.ready()
    pools.things.patch(pools.thing("filter")["metadata"]["name"], {"spec": {"size": 2}})
    for name, (reason, _) in cases.items():
        pools.shows(name, "Stalled", "True", reason)
    empties(pools)


@pytest.mark.parametrize("odd", ["text", [7, {"type": "Ready", "status": "False", "reason": 1, "message": []}]])
def test_a_status_that_was_written_by_hand_is_put_right(pools, odd):
    pools.provider()
    pool, scaling = pools.pool(1), pools.name("more")
    pools.scalings.create(scaling, {"resourcePool": {"name": pool}, "count": 0})
    pools.claim()
    pools.ready()
    fields = ["conditions", "creating", "issued", "issuedAhead", "discarded", "discarding", "observedInputs"]
    junk = dict.fromkeys(fields, odd)
    objects = [(pools.handles, pools.handle_of()["metadata"]["name"]), (pools.handles, *pools.filled(1))]
    for kind, name in [*objects, (pools.claims, "c"), (pools.pools, pool), (pools.scalings, scaling)]:
        entries = {"resources": [{}, {}]} if kind in (pools.handles, pools.claims) else {}
        kind.patch(name, {"status": {**junk, **entries}}, "status")
        eventually(
            lambda kind=kind, name=name: any(
                isinstance(each, dict) and (each["type"], each["status"]) == ("Ready", "True")
                for each in kind.get(name)["status"]["conditions"]
            )
        )
    pools.pools.delete(pool)
    empties(pools)


def test_a_claim_cannot_have_a_handle_by_naming_it_in_its_status(pools):
    pools.provider()
    pools.claim("owner")
    pools.claim(disableCreation=True)
    theirs = pools.handle_of("owner")["metadata"]["name"]
    pools.shows("c", "Bound", "False", "NoHandle")
    pools.claims.patch("c", {"status": {"resourceHandle": {"name": theirs}}}, "status")
    assert "state" not in pools.shows("c", "Bound", "False", "HandleTaken")["status"]["resources"][0]
    detached = {"resourceHandle": {"detached": True}, "lifespan": {"end": YEAR_ZERO}}
    pools.claims.patch("c", {"status": detached}, "status")
    pools.shows("c", "Bound", "False", "Detached")
    pools.claims.patch("c", {"status": {"resourceHandle": {"name": "..", "detached": None}}}, "status")
    pools.gone(pools.claims, "c")
    assert pools.handle_of("owner")["metadata"]["name"] == theirs


def test_broken_handles_pools_and_scalings_say_so_and_can_be_deleted(pools):
    pools.provider()
    entry, place = pools.entry("p", {"spec": {"size": 1}}), {"apiVersion": pools.things.api_version, "kind": "Thing"}
    handles = {
        pools.handle(entry, lifespan={"end": YEAR_ZERO}): "Invalid",
        pools.handle({**entry, "reference": {**place, "name": "", "namespace": pools.namespace}}): "Invalid",
        pools.handle({**entry, "reference": {**place, "name": "a"}}): "Invalid",
        pools.handle(provider={"name": pools.name("absent")}): "ProviderNotFound",
    }
    pools.handle(entry, resourceClaim=dict.fromkeys(["apiVersion", "kind", "name", "namespace"], ""))
    pools.pools.create(pools.name("empty"), {"minAvailable": 1})
    broken = {
        pools.name("empty"): "Invalid",
        pools.pool(1, "lost", provider={"name": "absent"}): "ProviderNotFound",
        pools.pool(1, "long", lifespan={"unclaimed": "9" * 30 + "d"}): "Invalid",
    }
    pools.scalings.create(
        pools.name("never"), {"resourcePool": {"name": pools.name("pool")}, "count": 1, "at": YEAR_ZERO}
    )
    pools.scalings.create(pools.name("lost"), {"resourcePool": {"name": pools.name("lost")}, "count": 1})
    pool = pools.pool(1)
    scalings = {pools.name("never"): "Invalid", pools.name("lost"): "ProviderNotFound"}
    for kind, reasons in ((pools.handles, handles), (pools.pools, broken), (pools.scalings, scalings)):
        for name, reason in reasons.items():
            assert conditions(pools.says(kind, name, "False", reason))["Stalled"][0] == "True"
    pools.says(pools.pools, pool, "True")
    for kind, names in ((pools.handles, handles), (pools.pools, [*broken, pool])):
        for name in names:
            kind.delete(name)
            pools.gone(kind, name)
    empties(pools)
