#!/bin/sh
# usage: back-up.sh KEEP
# Writes a backup that has the Job's name, and then deletes all but the newest KEEP.
set -eu
until pg_isready --quiet; do sleep 1; done

cd /backups
pg_dump --format custom --file "$JOB.partial"
mv "$JOB.partial" "$JOB.dump"
ls -t -- *.dump | tail -n "+$(($1 + 1))" | xargs rm -f --
find . -maxdepth 1 -name '*.partial' -mtime +0 -delete
