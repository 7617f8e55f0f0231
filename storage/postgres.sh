#!/usr/bin/env bash
# A PostgreSQL server for nlitune in one folder, without Docker and without being root.
#
#   export NLITUNE_STORAGE=$(storage/postgres.sh start ~/nlitune-db)
#   storage/postgres.sh stop ~/nlitune-db
#
# `start` creates the database the first time, and prints its URL, password included.
# PORT (default 5432) and LISTEN (default 127.0.0.1) say where it listens. For workers on other
# machines, set LISTEN to this machine's name.
set -euo pipefail

if [[ $# -ne 2 || ! $1 =~ ^(start|stop)$ ]]; then
    echo "usage: $0 start|stop FOLDER" >&2
    exit 2
fi
port=${PORT:-5432}
listen=${LISTEN:-127.0.0.1}

# Debian and Ubuntu keep the server's programs off the PATH.
for programs in /usr/lib/postgresql/*/bin; do PATH=$PATH:$programs; done
if ! programs=$(command -v pg_ctl); then
    echo "PostgreSQL's server is not installed (apt install postgresql, or conda-forge's)." >&2
    exit 1
fi
programs=$(dirname "$programs")

mkdir -p "$2"
cd "$2"
# The server refuses to run as root.
owner=()
if [[ $EUID -eq 0 ]]; then
    if [[ ! -e data && -n $(ls -A) ]]; then
        echo "$2 holds other files. Name a new or an empty folder." >&2
        exit 1
    fi
    chown nobody .
    owner=(runuser -u nobody --)
fi
server() { "${owner[@]}" "$programs/$1" "${@:2}" >&2; }

if [[ $1 == stop ]]; then
    server pg_ctl --pgdata data --silent --mode fast stop
    exit
fi

if [[ ! -d data ]]; then
    "${owner[@]}" sh -c 'umask 077; od -An -N16 -tx1 /dev/urandom | tr -d " \n" > password'
    server initdb --pgdata data --username nlitune --pwfile password --auth scram-sha-256 \
        --encoding UTF8 --no-locale --no-instructions 2> initdb.log || { cat initdb.log >&2; exit 1; }
    echo "host all nlitune all scram-sha-256" >> data/pg_hba.conf
    echo "CREATE DATABASE nlitune" | server postgres --single -D data postgres 2>> initdb.log
fi
if ! server pg_ctl --pgdata data status 2> /dev/null; then
    # A worker uses up to three connections.
    server pg_ctl --pgdata data --silent --log server.log start \
        --options "-p $port -h $listen -k '' -c max_connections=300" \
        || { tail -n 5 server.log >&2; exit 1; }
fi
# A server that was running already listens where it was told to then.
echo "postgresql://nlitune:$(cat password)@$(sed -n 6p data/postmaster.pid):$(sed -n 4p data/postmaster.pid)/nlitune"
