"""The signals of `tidewheel claim`, and the command that it runs. POSIX and Windows each have their own way.

Signals are taken one at a time, so that none can land between two steps, such as the making of the claim and the start
of the command.
"""

import sys

if sys.platform == "win32":
    from tidewheel.cli.claims.signals._windows import SignalWaiter, command_exists, take_signals
else:
    from tidewheel.cli.claims.signals._posix import SignalWaiter, command_exists, take_signals

__all__ = ["SignalWaiter", "command_exists", "take_signals"]
