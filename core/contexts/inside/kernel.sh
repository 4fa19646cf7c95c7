#!/bin/bash
# Runs in a sandbox, and keeps a Bash context's state. protocol.h gives the protocol.
exec {_requests}<&0 {_out}>&1 {_err}>&2 </dev/null

_field() {
    local LC_ALL=C _size
    IFS= read -r _size <&"$_requests" || exit 0
    _text=
    [ "$_size" = 0 ] || IFS= read -r -N "$_size" _text <&"$_requests"
}

# A child that shares the pipe, such as Node, may have made it non-blocking. The write then fails while it is full.
_send() {
    until builtin printf '%s\n' "$_mark$2" 1>&"$1" 2>/dev/null; do command sleep 0.01; done
}

_say() {
    _send "$_out" "$1"
    _send "$_err" "$1"
}

# Only Linux tells the shell this with no process or file of its own, in hundredths of a second.
_say_usage() {
    local IFS=$' \t\n' _times _label _peak
    [ -r /proc/$$/stat ] && read -r -a _times </proc/$$/stat || return 0
    while read -r _label _peak _ && [ "$_label" != VmHWM: ]; do :; done </proc/$$/status
    _send "$_out" "%$(((_times[13] + _times[14] + _times[15] + _times[16]) * 10000)) $((_peak * 1024))"
}

# If a job that an interrupted cell began does not end in time, the core kills the shell, and the job with it.
_await_jobs() {
    local _job
    for _job in $(jobs -p); do
        [[ $'\n'$_jobs$'\n' == *$'\n'$_job$'\n'* ]] || wait "$_job" || :
    done
}

# An interrupt ends the cell's commands, and `return` then ends the cell. That leaves only the innermost function or
# sourced file, so a DEBUG trap returns from each of its callers. Under `set -e`, the status would end the shell.
# shellcheck disable=SC2016
_unwind='[ -z "${BASH_SOURCE[0]+inside}" ] || return 130'
# shellcheck disable=SC2016
_interrupt='trap : INT; _interrupted=$-; set +e; trap "$_unwind" DEBUG; return 130'

# The cell is sourced, for in a function `declare` would make locals, which the next cell would not see. Its loop takes
# a stray `break` or `continue`. It is one line, so that errors give the code's own line numbers.
# shellcheck disable=SC2016
_cell='trap "$_interrupt" INT; _say "<"; [ -z "$_directory" ] || cd -- "$_directory" || return;'
# shellcheck disable=SC2016
_cell+=' for _once in 1; do eval "$_tracing$_code"; done'
_tracing=

trap : INT
while _field; do
    _mark=$_text
    _field
    _code=$_text
    _field
    _directory=$_text _entries=() _interrupted='' _jobs=''
    while _field && [ -n "$_text" ]; do
        # Bash would take any other name for a command, and run that in place of the cell.
        [[ ${_text%%=*} == [a-zA-Z_]* && ${_text%%=*} != *[!a-zA-Z0-9_]* ]] || continue
        _entries+=("$(builtin printf '%q=%q' "${_text%%=*}" "${_text#*=}")")
    done
    [ -z "${!:-}" ] || _jobs=$(jobs -p)
    eval "${_entries[*]} source /dev/fd/217" 217<<<"$_cell"
    # A trace of the kernel's own commands would hold the mark, so `set -x` is in force only during cells.
    {
        _status=$? _tracing=
        [[ $- != *x* ]] || _tracing='set -x; '
        set +x
    } 2>/dev/null
    trap : INT
    if [ -n "$_interrupted" ]; then
        trap - DEBUG
        [[ $_interrupted != *e* ]] || set -e
        _await_jobs
    fi
    if [ "$_status" != 0 ]; then
        for _line in '{error' '+"ExitStatus"' =name "+\"$_status\"" =value '+""' =traceback '}'; do
            _send "$_out" "$_line"
        done
    fi
    _say_usage
    _say ">$_status"
done
