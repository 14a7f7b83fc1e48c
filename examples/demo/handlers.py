"""The life of a website. A run can be repeated, so each handler can."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

import website

from tidewheel.lifecycle.runner import Run, handler


@handler
def on_create(run: Run) -> None:
    run.schedule_action("provision")


@handler
def on_update(run: Run) -> None:
    run.schedule_action("start" if run.vars["desired_state"] == "started" else "stop")


@handler
def provision(run: Run) -> None:
    website.build(folder_of(run), f"Hello from {run.subject_name}\n")
    (start if run.vars["desired_state"] == "started" else stop)(run)


@handler
def start(run: Run) -> None:
    run.update_subject(status={"state": "started", "url": website.start(folder_of(run))})


@handler
def stop(run: Run) -> None:
    website.stop(folder_of(run))
    run.update_subject(status={"state": "stopped"})


@handler
def destroy(run: Run) -> None:
    website.stop(folder_of(run))
    with suppress(FileNotFoundError):
        shutil.rmtree(folder_of(run))


def folder_of(run: Run) -> Path:
    return Path(os.environ["WEBSITES"], run.subject_name)
