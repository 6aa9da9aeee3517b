# shellcheck shell=bash
# Shared by the tests of dat-perf and of the MPI transport. A script defines functions case_NAME and calls run_case.
set -euo pipefail
export PATH=$PATH:/usr/sbin:/sbin

scratch=$(mktemp -d)
started=()
clean_up() {
    [ ${#started[@]} = 0 ] || kill -KILL "${started[@]}" 2>/dev/null || true
    rm -rf "$scratch"
}
trap clean_up EXIT

fail() {
    echo "FAILED: $*" >&2
    exit 1
}

# expect STATUS PATTERN COMMAND...: the command exits so ("error" for any failure) and prints a line that matches.
# Its output is left in $scratch/output.
expect() {
    local wanted=$1 pattern=$2 status=0
    shift 2
    echo "+ $*"
    "$@" >"$scratch/output" 2>&1 </dev/null || status=$?
    [ "$wanted" != error ] || [ $status = 0 ] || wanted=$status
    if [ "$status" != "$wanted" ] || ! grep -Eq -- "$pattern" "$scratch/output"; then
        cat "$scratch/output" >&2
        fail "expected status $wanted and '$pattern', got status $status"
    fi
}

# eventually COMMAND...: waits up to two minutes for the command to succeed.
eventually() {
    for _ in $(seq 2400); do
        "$@" && return
        sleep 0.05
    done
    fail "never true: $*"
}

# Joins this network namespace, as 198.51.100.1 and 2001:db8:1::1, to a new one with the addresses that end in 2
# and a host name of its own. Both call the interface wire0. "${far[@]}" COMMAND runs a command there.
make_second_host() {
    unshare --net --uts sleep 900 &
    local holder=$!
    disown
    started+=("$holder")
    eventually grep -qx sleep "/proc/$holder/comm"
    far=(nsenter --target "$holder" --net --uts --preserve-credentials)
    "${far[@]}" hostname far
    ip link add wire0 type veth peer name wire0 netns "$holder"
    local set_up='ip link set lo up; ip addr add 198.51.100.N/24 dev wire0
        ip addr add 2001:db8:1::N/64 dev wire0 nodad; ip link set wire0 up'
    sh -ec "${set_up//N/1}"
    "${far[@]}" sh -ec "${set_up//N/2}"
    eventually sh -c 'ip link show wire0 | grep -q "state UP"'
    eventually "${far[@]}" sh -c 'ip link show wire0 | grep -q "state UP"'
}

run_case() {
    "case_${1//-/_}" "${@:2}"
}
