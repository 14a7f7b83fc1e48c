#!/bin/sh
# Creates the database if the volume is empty, sets the password to the Secret's, and runs PostgreSQL.
set -eu
export PGHOST=/tmp PGDATABASE=postgres

# The folder gets its name only when it is complete, so an interrupted first start begins again.
if [ ! -d "$PGDATA" ]; then
    rm -rf "$PGDATA.new"
    initdb --pgdata "$PGDATA.new" --username postgres --encoding UTF8 --auth-local trust --auth-host scram-sha-256
    echo 'CREATE DATABASE app' | postgres --single -D "$PGDATA.new" postgres
    echo 'host all all all scram-sha-256' >> "$PGDATA.new/pg_hba.conf"
    echo "include '/config/settings.conf'" >> "$PGDATA.new/postgresql.conf"
    mv "$PGDATA.new" "$PGDATA"
fi
# A pod's fsGroup makes the volume writable for the group, which PostgreSQL refuses.
chmod 700 "$PGDATA"

pg_ctl start --timeout 86400 --options '-h "" -k /tmp'
psql --quiet --set ON_ERROR_STOP=1 <<'SQL'
SET log_statement = none;
SET log_min_duration_statement = -1;
SET log_min_error_statement = panic;
SET default_transaction_read_only = off;
\getenv password PGPASSWORD
ALTER ROLE postgres PASSWORD :'password';
SQL
pg_ctl stop
exec postgres -h '*' -k /tmp
