#!/bin/sh
# usage: restore.sh BACKUP ATTEMPT
# Restores a backup beside the database, and then swaps the two. The swap is recorded in the same transaction, so
# a Job that runs again never undoes what was written since.
set -eu
export PGDATABASE=postgres
until pg_isready --quiet; do sleep 1; done

request="$1 $2"
sql() { psql --quiet --tuples-only --no-align --set ON_ERROR_STOP=1 --set request="$request"; }

echo 'CREATE TABLE IF NOT EXISTS restores (id serial, request text PRIMARY KEY)' | sql
is_done=$(echo "SELECT 1 FROM restores WHERE request = :'request'" | sql)
[ -z "$is_done" ] || exit 0

echo 'DROP DATABASE IF EXISTS restoring (FORCE); CREATE DATABASE restoring;' | sql
pg_restore --exit-on-error --dbname restoring "/backups/$1.dump"
sql <<'SQL'
BEGIN;
INSERT INTO restores (request) VALUES (:'request') RETURNING 'before_restore_' || id AS kept \gset
SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity WHERE datname = 'app';
ALTER DATABASE app RENAME TO :"kept";
ALTER DATABASE restoring RENAME TO app;
COMMIT;
SQL
