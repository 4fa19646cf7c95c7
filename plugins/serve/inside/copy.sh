#!/bin/sh
# A build's COPY step: ARCHIVE SOURCE TARGET MODE. The archive holds what SOURCE matched, under the client's own names.
set -eu
archive=$1 source=$2 target=$3 mode=$4
files=$(mktemp -d)
trap 'chmod -R u+rwX "$files"; rm -rf "$files" "$archive"' EXIT
tar -xof "$archive" -C "$files"
# Of a pattern, the directory that holds all its matches is copied.
case $source in
*[*?\[\{]*)
    source=./${source%%[*?\[\{]*}
    source=${source%/*}
    ;;
esac
from=$files/$source
[ -z "$mode" ] || [ -L "$from" ] || find "$from" ! -type l ! -path "$files/." ! -path "$files/./" -exec chmod "$mode" {} +
if [ -d "$from" ] && [ ! -L "${from%/}" ]; then
    mkdir -p -- "$target"
    cp -RPf -- "$from/." "$target"
else
    case $target in
    */) mkdir -p -- "$target" ;;
    *) mkdir -p -- "$(dirname -- "$target")" ;;
    esac
    cp -Ppf -- "$from" "$target"
fi
