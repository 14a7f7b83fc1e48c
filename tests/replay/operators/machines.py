"""Python handlers for a lifecycle governor. Each may be attempted more than once."""

from tidewheel.lifecycle.runner import handler


@handler
def created(run):
    run.update_subject(status={"state": "new"})
    run.schedule_action("provision")


@handler
def provision(run):
    run.update_subject(status={"state": "running"})


@handler
def deleted(run):
    run.delete_subject(remove_finalizers=True)
