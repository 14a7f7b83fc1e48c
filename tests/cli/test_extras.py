import subprocess
import sys


def test_a_part_without_its_extra_names_it_and_shows_no_traceback():
    program = "import sys; sys.modules['jinja2'] = None; from tidewheel.cli import main; main()"
    ran = subprocess.run(
        [sys.executable, "-c", program, "crds", "-m", "tidewheel.pools"], capture_output=True, text=True
    )
    [line] = ran.stderr.splitlines()
    assert (ran.returncode, line.endswith("'pools' extra: tidewheel[pools].")) == (1, True), line
