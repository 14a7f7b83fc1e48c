"""Runs PostgreSQL: one server with a generated password, migrations, scheduled backups and restores."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Annotated

import tidewheel as tw
from tidewheel.k8s.apps.v1 import StatefulSet, StatefulSetSpec
from tidewheel.k8s.batch.v1 import CronJob, CronJobSpec, Job, JobSpec, JobTemplateSpec
from tidewheel.k8s.core import v1 as core
from tidewheel.k8s.meta.v1 import LabelSelector, ObjectMeta

SCRIPTS = Path(__file__).with_name("scripts")
PORT = 5432
USER_ID = 999  # That of `postgres` in the official image.


@dataclass
class Backups:
    schedule: Annotated[str, tw.Field(description="When to make a backup, as a CronJob takes it.")] = "0 3 * * *"
    keep: Annotated[int, tw.Field(description="How many of the newest backups to keep.", ge=1)] = 7
    storage: tw.Quantity = tw.Quantity("5Gi")


@dataclass
class Restore:
    backup: Annotated[str, tw.Field(description="The name of the Job that made it.", pattern=r"^[a-z0-9][-a-z0-9.]*$")]
    attempt: Annotated[int, tw.Field(description="Raise this to restore the same backup again.")] = 1


@dataclass
class DatabaseSpec:
    image: Annotated[str, tw.Field(description="An image of PostgreSQL 15 or later.")] = "postgres:17"
    storage: tw.Quantity = tw.Quantity("1Gi")
    storage_class: str | None = None
    settings: Annotated[
        dict[str, str],
        tw.Field(description="Parameters of postgresql.conf. A change restarts the server.", max_length=200),
    ] = field(default_factory=dict)
    migrations: Annotated[
        dict[str, str], tw.Field(description="SQL by name. Each runs once, in the order of the names.")
    ] = field(default_factory=dict)
    backups: Backups = field(default_factory=Backups)
    restore: Restore | None = None
    paused: Annotated[bool, tw.Field(description="Have the operator change nothing.")] = False
    delete_data: Annotated[bool, tw.Field(description="Delete the data and backups with the Database.")] = False


@dataclass
class DatabaseStatus:
    address: str = ""
    password_secret: str = ""
    last_backup_time: datetime | None = None


class Database(
    tw.Resource[DatabaseSpec, DatabaseStatus],
    group="example.com",
    version="v1",
    columns=[tw.Column("Address", ".status.address"), tw.Column("Last backup", ".status.lastBackupTime")],
    rules=[
        tw.Rule(
            "self.metadata.name.matches('^[a-z][-a-z0-9]{0,39}$')",
            "The name must begin with a letter, and have no dot and at most 40 characters.",
        )
    ],
):
    """A PostgreSQL server with one database, `app`."""


@tw.reconciler(
    Database, owns=[core.Secret, core.ConfigMap, core.PersistentVolumeClaim, core.Service, StatefulSet, Job, CronJob]
)
async def database(db: Database, ctx: tw.Context) -> DatabaseStatus:
    if db.spec.paused:
        raise tw.Paused()
    name, spec = db.metadata.name, db.spec

    password = await ctx.ensure(new_password(db), retain=True)
    data = await ctx.apply(volume_claim(db, "data", spec.storage), retain=True)
    await ctx.apply(volume_claim(db, "backups", spec.backups.storage), retain=True)
    await ctx.apply(settings(db))
    await ctx.apply(service(db, f"{name}-direct", headless=True))
    backups = await ctx.apply(backup_schedule(db))

    await ctx.require(server(db), roll=True)
    # Another volume, or another backup, may lack what a finished Job has done. A new value here runs the Job again.
    content = data.metadata.uid
    if spec.restore is not None:
        request = [spec.restore.backup, str(spec.restore.attempt)]
        await ctx.require(job(db, "restore", request, content, volumes=["backups"]), replace=True)
        content += f" {request}"
    migrations = [text for name_and_sql in sorted(spec.migrations.items()) for text in name_and_sql]
    await ctx.require(job(db, "migrate", migrations, content), replace=True)
    await ctx.apply(service(db, name))

    return DatabaseStatus(
        address=f"{name}.{db.metadata.namespace}.svc:{PORT}",
        password_secret=password.metadata.name,
        last_backup_time=backups.status.last_successful_time,
    )


@database.cleanup
async def delete_data_if_asked(db: Database, ctx: tw.Context) -> None:
    if db.spec.delete_data:
        own = labels(db, "storage")
        for kind in (core.PersistentVolumeClaim, core.Secret):
            for each in ctx.list(kind, labels=own):
                await ctx.delete(each)
                ctx.event("DataDeleted", f"Deleted {kind.__name__} {each.metadata.name}, as deleteData asks.")


def labels(db: Database, role: str) -> dict[str, str]:
    return {"example.com/database": db.metadata.name, "example.com/role": role}


def new_password(db: Database) -> core.Secret:
    password = {"password": secrets.token_urlsafe(24)}
    return core.Secret(f"{db.metadata.name}-password", string_data=password, labels=labels(db, "storage"))


def volume_claim(db: Database, purpose: str, size: tw.Quantity) -> core.PersistentVolumeClaim:
    spec = core.PersistentVolumeClaimSpec(
        access_modes=["ReadWriteOnce"],
        storage_class_name=db.spec.storage_class,
        resources=core.VolumeResourceRequirements(requests={"storage": size}),
    )
    return core.PersistentVolumeClaim(f"{db.metadata.name}-{purpose}", spec, labels=labels(db, "storage"))


def settings(db: Database) -> core.ConfigMap:
    lines = []
    for name, value in sorted(db.spec.settings.items()):
        if not name.replace(".", "_").isidentifier():
            raise tw.TerminalError(f"spec.settings has {name!r}, which is not the name of a parameter.")
        quoted = value.replace("\\", "\\\\").replace("'", "''").replace("\n", "\\n")
        lines.append(f"{name} = '{quoted}'\n")
    return core.ConfigMap(f"{db.metadata.name}-config", data={"settings.conf": "".join(lines)})


def service(db: Database, name: str, *, headless: bool = False) -> core.Service:
    """The headless Service is for the operator's own Jobs. Applications get the other, after the migrations."""
    spec = core.ServiceSpec(
        selector=labels(db, "serve"), ports=[core.ServicePort(port=PORT)], cluster_ip="None" if headless else None
    )
    return core.Service(name, spec)


def server(db: Database) -> StatefulSet:
    # The first start of the server listens only on a socket, so it does not pass this probe.
    is_ready = core.ExecAction(command=["pg_isready", "--host", "localhost"])
    probe = core.Probe(exec=is_ready, period_seconds=2, timeout_seconds=5)
    spec = StatefulSetSpec(
        replicas=1,
        service_name=f"{db.metadata.name}-direct",
        selector=LabelSelector(match_labels=labels(db, "serve")),
        template=pod(db, "serve", [], {"PGDATA": "/data/postgres"}, ["data", "config"], probe),
        # By default, Kubernetes would not replace a pod that a wrong setting has broken, even after a correction.
        pod_management_policy="Parallel",
    )
    return StatefulSet(db.metadata.name, spec)


def job(db: Database, script: str, arguments: list[str], content: str, volumes: list[str] | None = None) -> Job:
    return Job(f"{db.metadata.name}-{script}", job_spec(db, script, arguments, volumes or [], CONTENT=content))


def backup_schedule(db: Database) -> CronJob:
    backups = db.spec.backups
    spec = CronJobSpec(
        schedule=backups.schedule,
        concurrency_policy="Forbid",
        # So that `kubectl get jobs` lists the backups that can be restored.
        successful_jobs_history_limit=backups.keep,
        job_template=JobTemplateSpec(spec=job_spec(db, "back-up", [str(backups.keep)], ["backups"])),
    )
    return CronJob(f"{db.metadata.name}-backup", spec)


def job_spec(db: Database, script: str, arguments: list[str], volumes: list[str], **variables: str) -> JobSpec:
    variables |= {"PGHOST": f"{db.metadata.name}-direct", "PGDATABASE": "app"}
    return JobSpec(template=pod(db, script, arguments, variables, volumes), backoff_limit=3)


def pod(
    db: Database,
    script: str,
    arguments: list[str],
    variables: Mapping[str, str],
    volumes: list[str],
    probe: core.Probe | None = None,
) -> core.PodTemplateSpec:
    """A pod that runs a script, as a server if it has a probe. The restricted Pod Security level admits it."""
    name = db.metadata.name
    password = core.SecretKeySelector(name=f"{name}-password", key="password")
    job_name = core.ObjectFieldSelector(field_path="metadata.labels['batch.kubernetes.io/job-name']")
    command = ["sh", "-c", (SCRIPTS / f"{script}.sh").read_text(), script, *arguments]
    container = core.Container(
        name="postgres",
        image=db.spec.image,
        # Kubernetes would replace $(NAME) and $$, which both the shell and SQL use.
        command=[each.replace("$", "$$") for each in command],
        env=[
            core.EnvVar(name="PGUSER", value="postgres"),
            core.EnvVar(name="PGPASSWORD", value_from=core.EnvVarSource(secret_key_ref=password)),
            core.EnvVar(name="JOB", value_from=core.EnvVarSource(field_ref=job_name)),
            *(core.EnvVar(name=key, value=value) for key, value in variables.items()),
        ],
        readiness_probe=probe,
        volume_mounts=[core.VolumeMount(name=each, mount_path=f"/{each}") for each in volumes],
        security_context=core.SecurityContext(
            allow_privilege_escalation=False, capabilities=core.Capabilities(drop=["ALL"])
        ),
    )
    spec = core.PodSpec(
        containers=[container],
        restart_policy="Always" if probe else "Never",
        volumes=[volume(f"{name}-{each}", each) for each in volumes],
        automount_service_account_token=False,
        security_context=core.PodSecurityContext(
            run_as_non_root=True,
            run_as_user=USER_ID,
            fs_group=USER_ID,
            seccomp_profile=core.SeccompProfile(type="RuntimeDefault"),
        ),
    )
    return core.PodTemplateSpec(metadata=ObjectMeta(labels=labels(db, script)), spec=spec)


def volume(source: str, name: str) -> core.Volume:
    if name == "config":
        return core.Volume(name=name, config_map=core.ConfigMapVolumeSource(name=source))
    return core.Volume(name=name, persistent_volume_claim=core.PersistentVolumeClaimVolumeSource(claim_name=source))
