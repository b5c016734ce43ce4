#!/bin/sh
# Gives a RabbitMQ user the least that its job needs in one vhost. It replaces the permissions that
# the user has there. Create the user first with `rabbitmqctl add_user USER`.
#
#   rabbitmq-permissions.sh daemon   dlq-sink   / '\.(dlq|dead|dlx)$|^dead\.letter\.|_error$'
#   rabbitmq-permissions.sh replayer dlq-replay / '^orders\.'
#
# The last argument matches the daemon's dead-letter queues, or the queues to replay into.
set -eu
usage() { echo "Usage: $0 daemon|replayer USER VHOST QUEUES" >&2; exit 2; }
[ $# -eq 4 ] || usage
user=$2 vhost=$3 queues=$4

case $1 in
daemon)
    # It can neither publish, nor declare or delete anything.
    rabbitmqctl set_permissions -p "$vhost" "$user" '^$' '^$' "$queues"
    # For the management API, which with this tag shows it other users' consumers.
    rabbitmqctl set_user_tags "$user" monitoring
    ;;
replayer)
    # It binds an exchange of its own to each queue, and can consume from none.
    own='^dlq-sink\.replay\.'
    rabbitmqctl set_permissions -p "$vhost" "$user" "$own" "$own|$queues" "$own"
    ;;
*) usage ;;
esac
