"""Packs the installed Tidewheel as a wheel, for a new project to install.

Tidewheel is on no package index. A project that asked for it by name would fail, or get a stranger's package.
"""

import base64
import hashlib
import io
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

from tidewheel.objects.errors import TidewheelError

_PACKAGE = Path(__file__).parents[2]
_METADATA = ("METADATA", "WHEEL", "entry_points.txt", "licenses/LICENSE")


def pack_tidewheel() -> tuple[str, bytes]:
    """Return the name and the content of a wheel of the code that is running."""
    try:
        installed = distribution("tidewheel")
    except PackageNotFoundError:
        raise TidewheelError("Tidewheel is not installed. Run `pip install .` in its clone first.") from None
    stem, content = f"tidewheel-{installed.version}", io.BytesIO()
    with ZipFile(content, "w", ZIP_DEFLATED, strict_timestamps=False) as wheel:
        for path in sorted(_PACKAGE.rglob("*")):
            if path.is_file() and "__pycache__" not in (name := path.relative_to(_PACKAGE.parent)).parts:
                wheel.write(path, name)
        for each in _METADATA:
            if (text := installed.read_text(each)) is not None:
                wheel.writestr(f"{stem}.dist-info/{each}", text)
        record = f"{stem}.dist-info/RECORD"
        lines = [_record_line(each, wheel.read(each)) for each in wheel.namelist()]
        wheel.writestr(record, "".join([*lines, f"{record},,\n"]))
    return f"{stem}-py3-none-any.whl", content.getvalue()


def _record_line(name: str, content: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
    return f"{name},sha256={digest},{len(content)}\n"
