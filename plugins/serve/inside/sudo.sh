#!/bin/sh
# The sandbox has one account, and that is root already. So this only runs the command.
shell=
while [ $# -gt 0 ]; do
    case $1 in
    -u | -g | -p | --user | --group | --prompt) shift ;;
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
