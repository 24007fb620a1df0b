#!/bin/sh
# An empty Postgres that lets anyone in.
set -eu
bin=$(echo /usr/lib/postgresql/*/bin)
runuser -u postgres -- "$bin/initdb" --no-sync --auth trust /tmp/data
echo 'host all all all trust' >>/tmp/data/pg_hba.conf
exec runuser -u postgres -- "$bin/postgres" -D /tmp/data -k /tmp -h '*'
