"""Jobs that Kubernetes deletes once they have finished. The parent records each, so that it is not run again.

An absent Job does not show whether it finished or was deleted before that. So a Job is given a long time to live, and
gets its own only once its end is on the parent's record. It then cannot expire unseen, even while no operator runs.
"""

from datetime import datetime, timedelta
from typing import Any

import msgspec

from tidewheel.objects.codec import Json, encode_json, omit_none
from tidewheel.objects.conditions import find_condition
from tidewheel.objects.patches import apply_merge_patch
from tidewheel.objects.paths import dig
from tidewheel.objects.records import Key, Record, annotations_of
from tidewheel.objects.times import timestamp_or_none
from tidewheel.reconcilers.children.metadata import APPLIED, FINISHED_JOBS, TTL, Parent

JOBS = "batch/Job"

_TTL_FIELD = "ttlSecondsAfterFinished"
_POSTPONED_TTL = 30 * 24 * 3600
_MAX_UNWANTED = 20
_CLOCK_SKEW = 10
_MAX_MESSAGE = 200


class FinishedJob(msgspec.Struct):
    """What is stored about a Job that has finished."""

    digest: str
    uid: str
    ttl: int
    status: Json


class _Annotation(msgspec.Struct):
    """The JSON of the annotation in which a parent records its finished Jobs."""

    parent: str
    """The parent's UID, since a copy of the parent has run none of these Jobs."""
    jobs: dict[str, FinishedJob]


def expires(body: Json) -> bool:
    """Return whether the object is a Job with a time to live."""
    is_job = (body["apiVersion"], body["kind"]) == ("batch/v1", "Job")
    return is_job and isinstance(dig(body, "spec", _TTL_FIELD), int)


def has_finished(job: Json) -> bool:
    """Return whether the Job has completed or failed."""
    return bool(_final_condition(job))


def with_expiry_postponed(job: Json) -> Any:
    """Return the Job with a long time to live, and with its own in an annotation."""
    if (ttl := job["spec"][_TTL_FIELD]) >= _POSTPONED_TTL:
        return job
    return apply_merge_patch(job, {"metadata": {"annotations": {TTL: str(ttl)}}, "spec": {_TTL_FIELD: _POSTPONED_TTL}})


class FinishedJobs:
    """One parent's record of its finished Jobs, which is stored in an annotation of the parent."""

    def __init__(self, parent: Parent, latest: Record, remembered: dict[str, FinishedJob]) -> None:
        self._parent = parent.record
        self.annotation = FINISHED_JOBS + parent.reconciler
        try:
            stored = msgspec.json.decode(annotations_of(latest).get(self.annotation, ""), type=_Annotation)
        except msgspec.DecodeError:
            stored = None
        self.stored = stored.jobs if stored and stored.parent == latest.uid else {}
        # `kubectl replace` drops the annotation, and it is then written again from memory.
        self.jobs = self.stored | remembered

    def expired(self, key: Key, desired: Json, digest: str | None, now: datetime) -> Record | None:
        """Return an absent Job as it ended, unless it is to run again. With no `digest`, a change does not rerun it."""
        job = self.jobs.get(self._name(key))
        if job is None or digest not in (None, job.digest):
            return None
        final = _final_condition({"status": job.status})
        failed_at = timestamp_or_none(final.get("lastTransitionTime")) if final.get("type") == "Failed" else None
        # To delete a failed Job before its time is to ask for another try.
        if failed_at is not None and now < failed_at + timedelta(seconds=job.ttl - _CLOCK_SKEW):
            return None
        body = apply_merge_patch(desired, {"metadata": {"uid": job.uid, "resourceVersion": "0"}, "status": job.status})
        return Record(*key, job.uid, "0", False, encode_json(body))

    def update(self, existing: list[Record], wanted: list[Key] | None) -> list[tuple[Record, Json]]:
        """Add the Jobs that have finished, and keep only the latest of those that are not `wanted`.

        Return the patches that give Jobs their own time to live, which may be sent once the record is stored.
        """
        jobs, patches = self.jobs, list[tuple[Record, Json]]()
        if wanted is not None:
            names = {self._name(key) for key in (*wanted, *(each.key for each in existing))}
            unwanted = sorted(jobs.keys() - names, key=lambda name: jobs[name].status.get("completionTime", ""))
            for name in unwanted[:-_MAX_UNWANTED]:
                del jobs[name]
        for record in existing:
            jobs.pop(self._name(record.key), None)
            if _TTL_FIELD.encode() in record.raw and expires(body := record.body()) and has_finished(body):
                jobs[self._name(record.key)] = job = _summarize(body)
                if job.ttl != body["spec"][_TTL_FIELD] and not record.deleting:
                    patches.append((record, {"metadata": {"annotations": {TTL: None}}, "spec": {_TTL_FIELD: job.ttl}}))
        return patches

    def written_to(self, parent: Json) -> Any:
        """Return the parent's body with this record in its annotation."""
        text = encode_json(_Annotation(self._parent.uid, self.jobs)).decode() if self.jobs else None
        return apply_merge_patch(parent, {"metadata": {"annotations": {self.annotation: text}}})

    def _name(self, key: Key) -> str:
        return key[1] if key[0] == self._parent.namespace else f"{key[0]}/{key[1]}"


def _final_condition(job: Json) -> Json:
    found = (find_condition(job, name) for name in ("Failed", "Complete"))
    return next((each for each in found if each.get("status") == "True"), {})


def _summarize(job: Json) -> FinishedJob:
    annotations, final = job["metadata"]["annotations"], _final_condition(job)
    brief = {name: final.get(name) for name in ("type", "status", "reason", "lastTransitionTime")}
    if final["type"] == "Failed":
        brief["message"] = (final.get("message") or "")[:_MAX_MESSAGE]
    status = {name: job["status"].get(name) for name in ("succeeded", "failed", "completionTime")}
    ttl = int(annotations[TTL]) if annotations.get(TTL, "").isdigit() else job["spec"][_TTL_FIELD]
    digest = annotations.get(APPLIED, "").partition(":")[2]
    return FinishedJob(digest, job["metadata"]["uid"], ttl, omit_none(status) | {"conditions": [omit_none(brief)]})
