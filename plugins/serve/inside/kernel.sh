#!/bin/bash
# Runs in a sandbox, and keeps a Bash context's state. cell.h gives the protocol.
exec {_requests}<&0 {_out}>&1 {_err}>&2 </dev/null

_field() {
    local LC_ALL=C _size
    IFS= read -r _size <&"$_requests" || exit
    _text=
    [ "$_size" = 0 ] || IFS= read -r -N "$_size" _text <&"$_requests"
}

_say() {
    printf '%s\n' "$_mark$1" >&"$_out"
    printf '%s\n' "$_mark$1" >&"$_err"
}

# An interrupt ends the cell's commands, and `return` then ends the cell. It is sourced, for in a function `declare`
# would make locals, which the next cell would not see.
# shellcheck disable=SC2016
_cell='trap "trap : INT; return 130" INT; eval "$_code"'

trap : INT
while _field; do
    _mark=$_text
    _field
    _code=$_text _entries=()
    while _field && [ -n "$_text" ]; do _entries+=("$(printf '%q=%q' "${_text%%=*}" "${_text#*=}")"); done
    _say '<'
    eval "${_entries[*]} source /dev/fd/217" 217<<<"$_cell"
    _status=$?
    trap : INT
    if [ "$_status" != 0 ]; then
        printf '%s+{"type":"error","name":"ExitStatus","value":"%d","traceback":""}\n%s.\n' \
            "$_mark" "$_status" "$_mark" >&"$_out"
    fi
    _say '>'
done
