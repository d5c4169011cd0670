# shellcheck shell=bash
# What the scripts share. Sourced from the project's root.

say() { printf '==> %s\n' "$*" >&2; }

fail() {
    printf 'error: %s\n' "$*" >&2
    exit 1
}

as_root() {
    if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

update_package_lists() {
    as_root apt-get update -qq >&2 || say "Some package lists could not be updated"
}

is_installed() {
    [[ $(dpkg-query -W -f ' ${db:Status-Status} ' "$1" 2>/dev/null) == *' installed '* ]]
}

# need_packages LIST...: installs what is missing of the lists in scripts/packages.
need_packages() {
    local list package wanted=() missing=() how=
    for list; do
        mapfile -t -O "${#wanted[@]}" wanted <"scripts/packages/$list"
    done
    if ! command -v dpkg-query >/dev/null; then
        say "This is not Debian or Ubuntu. Assuming that you have the equivalents of: ${wanted[*]}"
        return
    fi
    for package in "${wanted[@]}"; do
        is_installed "$package" || missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    if ((EUID != 0)); then
        command -v sudo >/dev/null || fail "as root, run: apt-get install ${missing[*]}"
        how=' with sudo'
    fi
    say "Installing Debian packages$how: ${missing[*]}"
    update_package_lists
    as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2
}

# build FOLDER [CMAKE-OPTION...]
build() {
    local folder=$1
    shift
    say "Building in $folder/"
    cmake -S . -B "$folder" --log-level=WARNING -DCMAKE_RULE_MESSAGES=OFF \
        -DCMAKE_TARGET_MESSAGES=OFF "$@" >/dev/null
    cmake --build "$folder" --parallel "$(nproc)" >&2
}

# conda_env NAME PACKAGE...: makes .venv-NAME from conda-forge.
conda_env() {
    local folder=.venv-$1
    shift
    [[ -d $folder/bin ]] && return
    command -v micromamba >/dev/null || fail "this stage needs micromamba, to install: $*"
    say "Installing from conda-forge into $folder/: $*"
    micromamba create -q -y -p "$PWD/$folder" -c conda-forge --override-channels "$@"
}

# Puts promtool on PATH. Debian 12 has it only inside the package of Prometheus, which would start
# a service, so the one file is unpacked instead.
need_promtool() {
    local folder=$PWD/.venv-promtool package=prometheus
    PATH=$PATH:$folder/usr/bin
    command -v promtool >/dev/null && return
    command -v apt-get >/dev/null || fail "the tests need promtool, from Prometheus, on PATH"
    apt-cache show "$package" &>/dev/null || update_package_lists
    if [[ $(apt-cache show promtool 2>/dev/null) == *Filename:* ]]; then package=promtool; fi
    say "Unpacking promtool from Debian's $package into ${folder##*/}/"
    rm -rf "$folder"
    mkdir "$folder"
    (
        cd "$folder" || exit
        # Old lists may name a file that the mirror no longer has.
        apt-get download -qq "$package" ||
            { update_package_lists && apt-get download -qq "$package"; }
        dpkg-deb --fsys-tarfile ./*.deb | tar -x ./usr/bin/promtool
        rm ./*.deb
    )
}
