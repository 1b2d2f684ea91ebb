#!/bin/sh
# Stands in for ssh, on this host: runs the command in another directory, with few variables.
# HOST is the name that was asked for. LOGIN is a script to run first.
HOST=$1
shift
eval "${LOGIN-}"
cd / && exec env -i HOST="$HOST" PATH="$PATH" TSAN_OPTIONS="${TSAN_OPTIONS-}" sh -c "exec $*"
