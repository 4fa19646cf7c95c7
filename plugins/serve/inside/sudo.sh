#!/bin/sh
# The sandbox has one account, and that is root already. So this only runs the command.
check_user() {
    case $1 in
    root | user | '#0') ;;
    *)
        echo "sudo: this sandbox has no user '$1', only 'user' and 'root'" >&2
        exit 1
        ;;
    esac
}

shell=
while [ $# -gt 0 ]; do
    case $1 in
    -u | --user | -[!-]*u)
        shift
        check_user "$1"
        ;;
    --user=*) check_user "${1#*=}" ;;
    -u*) check_user "${1#-u}" ;;
    -g | -p | --group | --prompt) shift ;;
    -i | -s | --login | --shell) shell=${SHELL:-/bin/sh} ;;
    -v | -k | -K | --validate) [ $# -gt 1 ] || exit 0 ;;
    --)
        shift
        break
        ;;
    -*) ;;
    *) break ;;
    esac
    shift
done
[ $# -gt 0 ] || exec "${shell:?usage: sudo COMMAND}"
exec env "$@"
