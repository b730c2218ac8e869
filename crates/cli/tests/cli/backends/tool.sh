#!/bin/sh
# The program that the tests declare as tools. It runs in the gate's folder.

# Waits while the file `hold` names this step, and says so with the file `at`.
pause() {
    while [ "$(cat hold 2>/dev/null)" = "$1" ]; do
        echo "$1" > at
        sleep 0.02
    done
}

action=$1
shift
case $action in
record)
    pause before
    printf '%s\0' "$@" > words
    cat > stdin
    env > env
    echo '{"recorded": true}'
    ;;
read)
    pause read
    echo 7
    ;;
ship)
    echo "$1" >> starts
    pause before
    # More than a pipe holds, so that this ends only if something reads it.
    head -c 200000 /dev/zero >&2 || exit 1
    echo "$1" >> ledger
    pause after
    echo '{"shipped": true}'
    ;;
shipped)
    if grep -qxF -- "$1" ledger; then echo true; else echo false; fi
    ;;
hang)
    echo hang >> starts
    echo $$ > parent
    (trap '' TERM; exec sleep 600) &
    echo $! > child
    wait
    ;;
esac
