import subprocess
import sys
from pathlib import Path


def test_the_demo_takes_an_object_through_its_life():
    demo = Path(__file__).parents[1] / "examples" / "demo.py"
    result = subprocess.run([sys.executable, demo], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "map[greet:map[text:Hello, Tidewheel!]]" in result.stdout
    assert "[default/first] Goodbye, Tidewheel." in result.stderr
