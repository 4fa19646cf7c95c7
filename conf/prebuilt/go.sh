# shellcheck shell=sh disable=SC2154
# The commonly used part of Go's standard library, as entries of Go's own cache. Go names each by all that it depends on.

common="bufio bytes cmp container/heap container/list context encoding/json errors fmt io log maps math math/big
math/bits math/rand os regexp slices sort strconv strings sync sync/atomic time unicode/utf8"

# Makes the cache, and an archive that stands for it: with its small index, which Go may rewrite, and links to the rest.
# shellcheck disable=SC2012,SC2046,SC2086
build() {
    export GOCACHE="$PWD/files/cache"
    # An older Go lacks some of them.
    "$@" $(go list -e -f '{{if not .Error}}{{.ImportPath}}{{end}}' $common $arguments)
    printf '%s\n' "$(go env GOROOT)/VERSION" "$(go env GOTOOLDIR)/compile" >sources
    rm -f "$GOCACHE/README" "$GOCACHE/trim.txt"
    find "$GOCACHE" -mindepth 1 -type d -empty -delete
    # One sandbox may use several such archives.
    name=prebuilt-$(ls -R "$GOCACHE" | cksum | cut -d ' ' -f 1)
    echo "$name" >files/name
    cp -R "$GOCACHE" links
    for file in links/*/*-d; do
        [ ! -f "$file" ] || ln -sf "../$name/${file#links/}" "$file"
    done
    tar -cf files/links.tar -C links .
}

# Go cannot work with a read-only cache, so its own gets the entries.
use() {
    export GOCACHE="$HOME/.cache/go-build"
    {
        mkdir -p "$GOCACHE"
        if [ "$caches_last" ]; then
            # A link would outlast what it leads to.
            cp -Rn "$files/cache/." "$GOCACHE/"
        else
            # Go would drop the links as unused, since it cannot touch their files.
            date +%s >"$GOCACHE/trim.txt"
            read -r name <"$files/name" && { [ -L "$GOCACHE/$name" ] || ln -s "$files/cache" "$GOCACHE/$name"; } &&
                tar -xkmoPf "$files/links.tar" -C "$GOCACHE"
        fi
    } 2>/dev/null
    exec "$@"
}
