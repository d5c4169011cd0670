#!/bin/sh
# Fills a folder with the files that a pod's ranks load, with the config and the tokenizer.
#
#   fetch-model.sh [OPTION VALUE]... http://HOST:PORT/v1/checkpoints/RUN/VERSION FOLDER
#
#   --engine NAME          vllm (default) or transformers
#   --tp N, --pp M         the engine's sizes (default 1)
#   --ranks 0,1            the ranks of this pod (default all)
#   --model NAME           which model, if the version has several
#   --config RUN/VERSION   where the config and the tokenizer are, if not in the version
#   --query TEXT           more view parameters, such as 'name_map=to-hf&dtype=bf16'
#   --token-file PATH      a file with the token; or set CKPTD_TOKEN
#   --tries N              attempts in a row that may bring nothing (default 30); those that
#                          find the server busy do not count
#   --pause SECONDS        between attempts (default 2)
#
# It prints the version's id. Run again, it resumes, or does nothing if the folder is up to date.

# Beside sh and curl it needs only what BusyBox has: mkdir, mv, rm, sleep and sha256sum.
set -eu

SIDE_FILES='generation_config.json tokenizer.json tokenizer_config.json tokenizer.model
special_tokens_map.json added_tokens.json vocab.json merges.txt tekken.json chat_template.jinja
chat_template.json'
CR=$(printf '\r')
BOM=$(printf '\357\273\277')
children=
login=

# A user and a password in the URL are left out.
say() {
    text=$*
    while [ -n "$login" ]; do
        case $text in *"://$login"*) ;; *) break ;; esac
        text=${text%%"://$login"*}://${text#*"://$login"}
    done
    printf 'fetch-model: %s\n' "$text" >&2
}

fail() {
    say "$@"
    exit 1
}

usage() {
    while IFS= read -r line && [ -n "$line" ]; do
        case $line in '#!'*) ;; *) line=${line#\#} && printf '%s\n' "${line# }" ;; esac
    done <"$0"
}

# Subshells do not inherit traps, so each one that starts others calls this.
pass_on_signals() {
    children=
    trap 'kill $children 2>/dev/null; exit 143' TERM INT HUP
}

wait_for_children() {
    failed=0
    for child in $children; do wait "$child" || failed=1; done
    children=
    return $failed
}

# The token goes through a pipe, where the list of processes cannot show it.
credentials() {
    [ -z "$token" ] || printf 'Authorization: Bearer %s\n' "$token"
}

# attempt OUTPUT URL [CURL OPTION]... sets $result, $status and $received.
attempt() {
    output=$1
    shift
    credentials | curl --silent --show-error --fail --globoff --header @- --connect-timeout 10 \
        --output "$output" --dump-header "$output.headers" \
        --write-out '%{http_code} %{size_download}\n' "$@" >"$output.status" 2>"$output.error" &
    children=$!
    result=0
    wait $! || result=$?
    children=
    read -r status received <"$output.status" || status=000 received=0
}

# is_busy OUTPUT
is_busy() {
    [ "$status" != 000 ] && [ "$(header "$1" '[Ee]rror-[Cc]ode')" = busy ]
}

# request OUTPUT URL [CURL OPTION]... retries what may pass, and returns 1 if the server refuses.
request() {
    fruitless=0
    while :; do
        attempt "$@"
        # 416 answers the resumption of a file that is already whole.
        if [ "$result" = 0 ] || [ "$status" = 416 ]; then return 0; fi
        case $status in 408 | 429) ;; 4??) return 1 ;; esac
        read -r cause <"$1.error" || cause="curl ended with status $result"
        # 23 is a failed write: the volume is full, and waiting will not help.
        [ "$result" != 23 ] || fail "cannot write $1: $cause"
        # A busy server is serving others, so waiting for it is no failed attempt.
        is_busy "$1" || fruitless=$((fruitless + 1))
        # Bytes are progress only where the next attempt builds on them.
        if [ "${3-}" = --continue-at ] && [ "$received" -gt 0 ]; then fruitless=0; fi
        [ "$fruitless" -lt "$tries" ] || fail "giving up on $2: $cause"
        say "trying $2 again: $cause"
        sleep "$pause"
    done
}

# With --fail curl drops the body that gives the reason, so this asks once more.
refused() {
    fail "$1 gave $status: $(credentials | curl -s -g -H @- -m 60 -r 0-0 "$1")"
}

require() { request "$@" || refused "$2"; }

# header OUTPUT PATTERN prints the value of a header of the reply.
header() {
    while read -r field value; do
        # shellcheck disable=SC2254 # The pattern is meant as one.
        case $field in $2:) printf '%s\n' "${value%"$CR"}" ;; esac
    done <"$1.headers"
}

# Prints RUN/ID for RUN/VERSION. A tag may move at any moment, and an id never does.
resolve() {
    require "$work/manifest" "$api/$1"
    id=$(header "$work/manifest" '[Cc]heckpoint-[Ii]d')
    [ -n "$id" ] || fail "$1 is not a committed version"
    printf '%s/%s\n' "${1%/*}" "$id"
}

fetch_rank() {
    pass_on_signals
    part=$work/rank-$1
    url=$api/$version/weights.safetensors
    view="$query&rank=$1"
    require "$part.probe" "$url?$view" --range 0-0
    name=$(header "$part.probe" '[Cc]ontent-[Dd]isposition')
    name=${name#*filename=\"}
    name=${name%%\"*}
    case $name in '' | .* | *[!A-Za-z0-9._-]*) fail "rank $1 has no usable file name" ;; esac
    etag=$(header "$part.probe" '[Ee][Tt]ag')
    for round in first second; do
        require "$part" "$url?$view" --continue-at - --speed-time 60 \
            --header "If-Match: $etag"
        require "$part.sha256" "$url.sha256?$view"
        read -r expected _ <"$part.sha256" || :
        actual=$(sha256sum <"$part")
        if [ "${actual%% *}" = "$expected" ]; then
            printf '%s\n' "$name" >"$part.name"
            return 0
        fi
        say "the $round copy of rank $1 has the wrong digest"
        rm -f "$part"
    done
    return 1
}

fetch_side_files() {
    pass_on_signals
    # The hub protocol finds the config that the ranks were cut by, in whatever folder it lies.
    from=${api%/v1/checkpoints}/hub/${config%/*}/resolve/${config##*/}
    side_query=${model:+?model=$model}
    if ! request "$work/config.json" "$from/config.json$side_query" --speed-time 600; then
        # The version of --config lends its main model's files if it has no model of that name.
        side_query=
        require "$work/config.json" "$from/config.json" --speed-time 600
    fi
    for name in $SIDE_FILES; do
        url=$from/$name$side_query
        request "$work/$name" "$url" --speed-time 600 || [ "$status" = 404 ] || refused "$url"
    done
}

# place FILE NAME. The list comes first, so that a later run knows every file that is its own.
place() {
    printf '%s\n' "$2" >>"$folder/.ckptd-files"
    mv -f "$1" "$folder/$2"
}

# may_place NAME
may_place() {
    [ -e "$folder/$1" ] || return 0
    if [ -f "$folder/.ckptd-files" ]; then
        while read -r own; do [ "$own" != "$1" ] || return 0; done <"$folder/.ckptd-files"
    fi
    fail "$folder/$1 was not put there by this script; remove it, or use an empty folder"
}

check_names() {
    for rank in $ranks; do
        read -r name <"$work/rank-$rank.name"
        may_place "$name"
    done
    for name in $SIDE_FILES config.json; do
        [ ! -f "$work/$name" ] || may_place "$name"
    done
}

# The folder may be a mount point, which cannot be swapped whole. No engine starts without
# config.json, so that goes first and comes back last.
move_into_place() {
    rm -f "$folder/.ckptd-source" "$folder/config.json"
    if [ -f "$folder/.ckptd-files" ]; then
        while read -r name; do rm -f "$folder/$name"; done <"$folder/.ckptd-files"
    fi
    : >"$folder/.ckptd-files"
    for rank in $ranks; do
        read -r name <"$work/rank-$rank.name"
        place "$work/rank-$rank" "$name"
    done
    for name in $SIDE_FILES config.json; do
        [ ! -f "$work/$name" ] || place "$work/$name" "$name"
    done
    mv "$work/source" "$folder/.ckptd-source"
}

# holds FILE TEXT
holds() {
    [ -f "$1" ] && IFS= read -r line <"$1" && [ "$line" = "$2" ]
}

is_up_to_date() {
    holds "$folder/.ckptd-source" "$source" || return 1
    while read -r name; do [ -f "$folder/$name" ] || return 1; done <"$folder/.ckptd-files"
}

need_numbers() {
    for number; do
        case $number in '' | *[!0-9]*) fail "'$number' is not a number; see --help" ;; esac
    done
}

engine=vllm tp=1 pp=1 listed='' model='' config='' extra='' tries=30 pause=2 token=${CKPTD_TOKEN-}
while [ $# -gt 0 ]; do
    case $1 in
    -h | --help) usage && exit 0 ;;
    --*=*) option=${1%%=*} value=${1#*=} && shift ;;
    --*) [ $# -ge 2 ] || fail "$1 needs a value" && option=$1 value=$2 && shift 2 ;;
    *) break ;;
    esac
    case $option in
    --engine) engine=$value ;;
    --tp) tp=$value ;;
    --pp) pp=$value ;;
    --ranks) listed=$value, ;;
    --model) model=$value ;;
    --config) config=$value ;;
    --query) extra=$value ;;
    --tries) tries=$value ;;
    --pause) pause=$value ;;
    --token-file) read -r token <"$value" || [ -n "$token" ] || fail "no token in $value" ;;
    *) fail "unknown option $option; see --help" ;;
    esac
done
[ $# = 2 ] || { usage >&2 && exit 2; }
case $1 in
*/v1/checkpoints/*/?*) api=${1%%/v1/checkpoints/*}/v1/checkpoints version=${1#*/v1/checkpoints/} ;;
*) fail "the URL must end in /v1/checkpoints/RUN/VERSION" ;;
esac
case $api in *://*@*) login=${api#*://} && login=${login%@*}@ ;; esac
# A run's own slash is written ~ in a path.
case $config in */*/*) config=${config%%/*}'~'${config#*/} ;; esac
case "&$extra" in *'&config='*) fail "use --config, which also brings the tokenizer" ;; esac
case "&$extra" in *'&model='*) fail "use --model, which also brings that model's config" ;; esac
case $2 in /*) folder=$2 ;; *) folder=./$2 ;; esac
token=${token#"$BOM"}
token=${token%"$CR"}
need_numbers "$tp" "$pp" "$tries"

ranks=
if [ -z "$listed" ]; then
    rank=0
    while [ $rank -lt $((tp * pp)) ]; do ranks="$ranks $rank" rank=$((rank + 1)); done
fi
while [ -n "$listed" ]; do
    rank=${listed%%,*} listed=${listed#*,}
    need_numbers "$rank"
    case "$ranks " in *" $rank "*) ;; *) ranks="$ranks $rank" ;; esac
done
[ -n "$ranks" ] || fail "--tp and --pp must be at least 1"

if [ ! -f "$folder/.ckptd-files" ]; then
    for file in "$folder/config.json" "$folder"/*.safetensors; do
        [ ! -e "$file" ] || fail "$file was not put there by this script; use an empty folder"
    done
fi
work=$folder/.ckptd-partial
mkdir -p "$work"

version=$(resolve "${version%/}")
query="engine=$engine&tp=$tp&pp=$pp${model:+&model=$model}${extra:+&$extra}"
if [ -n "$config" ]; then
    config=$(resolve "$config")
    query="$query&config=$config"
fi
config=${config:-$version}
source="$version?$query ranks$ranks"
if [ -n "$extra" ]; then
    # A name map that was stored again under its old name shows only in the ETag.
    first=${ranks# }
    require "$work/probe" "$api/$version/weights.safetensors?$query&rank=${first%% *}" --range 0-0
    source="$source $(header "$work/probe" '[Ee][Tt]ag')"
fi

if ! is_up_to_date; then
    # What an earlier run left is worth resuming only if it was after the same bytes.
    if ! holds "$work/source" "$source"; then
        rm -rf "$work"
        mkdir "$work"
        printf '%s\n' "$source" >"$work/source"
    fi
    pass_on_signals
    for rank in $ranks; do
        fetch_rank "$rank" &
        children="$children $!"
    done
    fetch_side_files &
    children="$children $!"
    wait_for_children || fail "nothing was moved into $folder"
    check_names
    move_into_place
fi
rm -rf "$work"
printf '%s\n' "${version##*/}"
