"""Values for tests of pure code."""

from hypothesis import settings
from hypothesis import strategies as st

from tidewheel.objects.records import Record

quick = settings(max_examples=150, derandomize=True, deadline=None, database=None)

# Few keys, so that two values often share some. Two of them need escaping in a JSON pointer.
_keys = st.sampled_from(["a", "b", "c/d", "~1"])
_scalars = st.sampled_from([0, 1, 1.5, True, False, "", "x", "é\n"])


def _maps(scalars):
    values = st.recursive(
        scalars, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(_keys, inner), max_leaves=6
    )
    return st.dictionaries(_keys, values)


maps = _maps(_scalars)
maps_with_nulls = _maps(_scalars | st.none())


def record(name="a", version=1, *, uid=None, raw=b"{}"):
    return Record("ns", name, uid or f"uid-{name}", str(version), False, raw)
