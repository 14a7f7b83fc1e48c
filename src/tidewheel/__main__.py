"""The start of the `tidewheel` command, which comes before any slow import."""

import os
import signal


def main() -> None:
    """Run the command that the arguments name."""
    if os.getpid() == 1:
        # Linux drops a signal for which a container's first process has no handler, and Kubernetes sends only one. A
        # pod that is deleted while it starts would run on for the whole of its grace period.
        signal.signal(signal.SIGTERM, lambda number, _: os._exit(128 + number))
    from tidewheel.cli import main as run_command

    run_command(prog_name="tidewheel")


if __name__ == "__main__":
    main()
