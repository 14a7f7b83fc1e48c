#!/bin/sh
# usage: migrate.sh [NAME SQL]...
# Runs each migration that the database has not recorded, in one transaction with its record.
set -eu
until pg_isready --quiet; do sleep 1; done

while [ $# -gt 0 ]; do
    psql --quiet --single-transaction --set ON_ERROR_STOP=1 --set name="$1" --set sql="$2" --file - <<'SQL'
CREATE TABLE IF NOT EXISTS migrations (name text PRIMARY KEY);
INSERT INTO migrations VALUES (:'name') ON CONFLICT DO NOTHING;
\if :ROW_COUNT
SELECT :'sql' \gexec
\endif
SQL
    shift 2
done
