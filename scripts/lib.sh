# What scripts/run and scripts/test share. Sourced from the project's root.

say() { printf '==> %s\n' "$*" >&2; }

fail() {
    printf 'error: %s\n' "$*" >&2
    exit 1
}

# need_packages LIST...: installs what is missing of the lists in scripts/packages.
need_packages() {
    local list package wanted=() missing=() as_root=()
    for list; do
        mapfile -t -O "${#wanted[@]}" wanted <"scripts/packages/$list"
    done
    if ! command -v dpkg-query >/dev/null; then
        say "This is not Debian or Ubuntu. Assuming that you have the equivalents of: ${wanted[*]}"
        return
    fi
    for package in "${wanted[@]}"; do
        dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null | grep -qx installed ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    if ((EUID != 0)); then
        command -v sudo >/dev/null || fail "as root, run: apt-get install ${missing[*]}"
        as_root=(sudo)
    fi
    say "Installing Debian packages${as_root:+ with sudo}: ${missing[*]}"
    "${as_root[@]}" apt-get update -qq >&2 || say "Some package lists could not be updated"
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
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
