# shellcheck shell=bash
# Running a command and examining what it printed; sourced by the tests beside it.

scratch=$(mktemp -d)
background=()
clean_up() {
    kill "${background[@]}" 2>/dev/null || true
    rm -rf "$scratch"
}
trap clean_up EXIT

fail() {
    cat "$scratch/output"
    echo "FAILED: $1" >&2
    exit 1
}

# exits STATUS COMMAND...
exits() {
    local status=0
    "${@:2}" >"$scratch/output" 2>&1 || status=$?
    [ "$status" = "$1" ] || fail "expected status $1, got $status: ${*:2}"
}

# says REGEX...: the last command's output has a line for each.
says() {
    for pattern; do
        grep -Eq -- "$pattern" "$scratch/output" || fail "expected a line like: $pattern"
    done
}
