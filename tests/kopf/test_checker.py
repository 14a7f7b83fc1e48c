"""`tidewheel check`."""

import codecs
import json
import re
from pathlib import Path

import pytest
from click.testing import CliRunner

from tidewheel.cli import main

# A comment gives the level and the reason of each finding that its line must have.
OPERATOR = """\
import asyncio, logging, typing
import kopf as k
import nest_asyncio
from unittest import mock
from kopf import on, adopt
from kopf.testing import KopfRunner
from kopf._cogs.structs import bodies
from kopf._cogs.structs.bodies import (
    Body,
    RawInput,  # fails MissingName
)
import kopf.structs.bodies  # fails MissingName
if typing.TYPE_CHECKING:
    from kopf._core.reactor.queueing import worker  # differs MissingName
try:
    from kopf._core.reactor import inventory, nothing  # differs MissingName
except (KeyError, ImportError):
    pass
open("it-was-run", "w")

@on.startup()
def start(settings: k.OperatorSettings, logger: k._cogs.helpers.typedefs.Logger, **_):
    settings.posting.level = logging.INFO
    settings.watching.server_timeout = 60  # differs InertSetting
    settings.watching.label_selectors["pods"] = "app"  # differs Selector
    logging.getLogger("kopf.objects"), logging.getLogger("kopf._core.engines.peering")  # differs Logger
    k._cogs.clients.events.MAX_MESSAGE_LENGTH = 10  # fails PatchedInternals

@on.update("v1", "secrets")  # differs FollowUp
@k.on.created("pods")  # fails MissingName
async def changed(body: bodies.Body, **_):
    adopt({}, forced=True, strictly=True)  # fails UnknownArgument
    await asyncio.create_subprocess_exec("id", user=1)
    k.register(print)
    return body.metadata.annotations["kopf.zalando.org/touch-dummy"]  # differs TouchDummy

@on.field("secrets", field="data", label_selector="app")
@k.daemon("pods", cancellation_polling=1)  # differs InertSetting
def compared(old, **_):
    pass

def test():
    k.get_default_registry()._changing.get_all_handlers()
    k.get_default_registry()._changing.get_handlers(None)  # fails PrivateRegistry
    with KopfRunner([]) as runner:  # differs TestRunner
        mock.patch("kopf._core.engines.posting.enqueue")  # fails PatchedInternals
    assert "Merge-patching the resource with" in runner.output  # differs LogLine
    k.run(clusterwide=True, memories=None)  # differs Embedded
"""
EXPECTED = sorted(
    (number, *finding)
    for number, line in enumerate(OPERATOR.splitlines(), 1)
    for finding in re.findall(r"(fails|differs) (\w+)", line)
)


@pytest.fixture
def check(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def check(files, *arguments):
        for name, content in files.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return CliRunner().invoke(main, ["check", *arguments], catch_exceptions=False)

    return check


@pytest.mark.parametrize(
    "content",
    [
        OPERATOR,
        codecs.BOM_UTF8 + OPERATOR.replace("\n", "\r\n").encode(),
        OPERATOR.replace("    ", "\t").replace("\n", "\r").rstrip(),
        OPERATOR.replace("import asyncio, logging, typing", "# coding: cp1252 café")
        .replace("import kopf as k", "import kopf as k, asyncio, logging, typing")
        .encode("cp1252"),
    ],
    ids=["plain", "Windows", "tabs", "coding line"],
)
def test_each_finding_has_its_line_and_nothing_is_run(check, content):
    result = check({"op.py": content}, "--json", "op.py")
    assert sorted((each["line"], each["level"], each["reason"]) for each in json.loads(result.stdout)) == EXPECTED
    assert result.exit_code == 1
    assert not Path("it-was-run").exists()


@pytest.mark.parametrize(
    ("handlers", "expected"),
    [
        (["update('pods')", "update('jobs')", "create('pods')"], []),
        (["create('pods')", "create('pods')"], []),
        (["delete('pods')", "update('v1', 'pods')", "field(kind='Pod', field='spec')"], [(4, "FollowUp")]),
        (["create(*KIND)", "create(*KIND)", "update(*KIND)"], [(2, "FollowUp")]),
        (["create('secrets')", "delete('v1', 'secrets')"], [(2, "SecretDigests")]),
        (["create('secrets') -> kwargs['old']"], [(2, "SecretDigests")]),
        (["create('secrets')", "update('secrets') -> kwargs['old']"], []),
        (["delete('pods') -> kopf.register(print)", "update('pods')"], []),
        (["update('pods') -> kopf.register(print)"], [(2, "FollowUp")]),
    ],
)
def test_a_difference_of_handlers_is_told_once_and_only_where_it_can_arise(check, handlers, expected):
    parts = (each.partition(" -> ") for each in handlers)
    source = "".join(f"@kopf.on.{call}\ndef f(**kwargs): return {body}\n" for call, _, body in parts)
    result = check({"op.py": "import kopf\n" + source}, "--json", "op.py")
    assert [(each["line"], each["reason"]) for each in json.loads(result.stdout)] == expected


def test_a_file_brings_its_own_modules_and_a_folder_all_but_environments(check):
    files = {
        "app/main.py": "import kopf, os\nfrom parts import first\nkopf.run()",
        "app/parts/first.py": "from . import second\nimport main",
        "app/parts/second.py": "\nfrom kopf import *\noperator()",
        "app/unused.py": "import kopf\nkopf.run()",
        "app/env/pyvenv.cfg": "",
        "app/env/other.py": "import kopf.gone",
        "app/.hidden/other.py": "import kopf.gone",
    }
    result = check(files, "app/main.py")
    assert [line.partition(" ")[0] for line in result.stdout.splitlines()[:-1]] == [
        "app/main.py:3:",
        "app/parts/second.py:3:",
    ]
    assert result.exit_code == 0
    assert check({}, ".").stdout.splitlines()[-1] == "Files read: 4. Would fail: 0. Would differ: 3."


@pytest.mark.parametrize(
    ("content", "line", "cause"),
    [
        ("import kopf\ndef broken(:", 2, "invalid syntax"),
        ("import kopf".encode("utf-16"), 1, "Save it as UTF-8"),
        (b"import kopf\nname = 'caf\xe9'", 2, "utf-8"),
        ("x = " + "-" * 100_000 + "1", 1, "nested too deeply"),
        (b"#" * (5 * 2**20 + 1), 1, "larger than 5 MiB"),
    ],
    ids=["syntax", "UTF-16", "Latin-1", "deep", "large"],
)
def test_an_unreadable_file_is_named_with_the_cause_and_the_others_are_read(check, content, line, cause):
    result = check({"bad.py": content, "good.py": "import kopf\nkopf.run()"}, ".")
    bad, good, _ = result.stdout.splitlines()
    assert bad.startswith(f"bad.py:{line}: fails: ")
    assert cause.lower() in bad.lower()
    assert good.startswith("good.py:2: differs: ")
    assert result.exit_code == 1


def test_a_folder_without_python_is_no_clean_result(check):
    result = check({"notes.txt": ""}, ".")
    assert (result.exit_code, "no Python file" in result.stderr) == (2, True)
