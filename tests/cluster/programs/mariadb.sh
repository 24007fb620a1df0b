#!/bin/sh
# An empty MariaDB that lets anyone in.
set -eu
mkdir /tmp/data
exec mariadbd --no-defaults --user=root --datadir=/tmp/data --socket=/tmp/socket \
  --skip-grant-tables --skip-name-resolve --innodb-log-file-size=4M
