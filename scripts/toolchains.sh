# shellcheck shell=bash
# Compilers and libraries for other systems, for scripts/package-portable and scripts/test-systems.
# They are kept in build-toolchains/, or in $KEEPWARM_TOOLCHAINS.

toolchains=${KEEPWARM_TOOLCHAINS:-$PWD/build-toolchains}
mkdir -p "$toolchains"

# What the portable binary links in. Debian's stable release keeps their security fixes current.
linked_libraries=(openssl c-ares nghttp2 libevent libyaml jansson)
stable=(trixie trixie-security)

# quietly COMMAND...: shows its output only if it fails.
quietly() {
    local output
    output=$("$@" 2>&1) || { tail -n 40 <<<"$output" >&2 && return 1; }
}

# from_conda FOLDER [OPTION...] PACKAGE...
from_conda() {
    [[ -s $1/conda-meta/history ]] ||
        quietly micromamba create --yes --override-channels --channel conda-forge --prefix "$@"
}

# use_glibc GLIBC GCC: sets CC to that gcc, with the headers of that glibc and of its kernel.
use_glibc() {
    local folder=$toolchains/glibc-$1-gcc-$2
    from_conda "$folder" "sysroot_linux-64=$1" "gcc_impl_linux-64=$2"
    # It would have binaries look for libraries in this folder, on every host.
    sed -i -E 's/-rpath +[^ }]+//' "$folder"/lib/gcc/*/*/specs
    export CC=$folder/bin/x86_64-conda-linux-gnu-gcc
}

# private_apt get|cache ARGUMENT...: apt, with the lists of open_debian in place of the host's.
private_apt() {
    "apt-$1" -o Dir::Etc::SourceList="$apt_folder/sources.list" -o Dir::Etc::SourceParts=- \
        -o Dir::State::Lists="$apt_folder/lists" -o Dir::Cache="$apt_folder" \
        -o Dir::State::Status=/dev/null -o APT::Architecture="$apt_architecture" \
        -o APT::Architectures="$apt_architecture" "${@:2}"
}

# open_debian deb|deb-src ARCHITECTURE SUITE...: reads those suites from the host's own mirror.
open_debian() {
    local kind=$1 label mirror suite
    apt_architecture=$2 apt_folder=$toolchains/apt-$1-$2-$3
    mkdir -p "$apt_folder/lists/partial"
    for suite in "${@:3}"; do
        [[ $suite == *-security ]] && label=Debian-Security || label=Debian
        # shellcheck disable=SC2016  # apt expands it
        mirror=$(apt-get indextargets --format '$(REPO_URI)' "Label: $label" | sed -n 1p)
        echo "$kind [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg]" \
            "${mirror:?apt knows no Debian mirror; run apt-get update} $suite main"
    done >"$apt_folder/sources.list"
    quietly private_apt get update --error-on=any
}

newest_version() {
    private_apt cache madison "$1" | awk '{ print $3 }' | sort --version-sort | tail -n 1
}

# from_debian PREFIX ARCHITECTURE SUITE PACKAGE...: unpacks their headers and libraries.
from_debian() {
    local unpacked=$1/unpacked package
    [[ -f $unpacked/done ]] && return
    open_debian deb "$2" "$3"
    mkdir -p "$unpacked" "$1"/{include,lib}
    (cd "$unpacked" && quietly private_apt get download "${@:4}")
    for package in "$unpacked"/*.deb; do
        dpkg-deb --extract "$package" "$unpacked"
    done
    cp -a "$unpacked"/usr/include/* "$1/include"
    cp -a "$unpacked"/usr/lib/*-linux-gnu/* "$1/lib"
    find "$1/include" -path '*-linux-gnu/*' -prune -exec cp -a {} "$1/include" \;
    sed -i -e "s|^prefix=/usr$|prefix=$1|" -e "s|^libdir=.*|libdir=$1/lib|" \
        -e "s|/usr/include|$1/include|; s|-L/usr/[^ ]*|-L$1/lib|" "$1"/lib/pkgconfig/*.pc
    touch "$unpacked/done"
}

build_openssl() {
    # No build folder may be in the binary: whoever made that folder on a host could add modules.
    ./Configure linux-x86_64 --prefix="$1" --libdir=lib --openssldir=/etc/keepwarm/openssl \
        no-shared no-module no-dso no-engine no-async no-apps no-docs no-tests &&
        make -j "$(nproc)" build_libs MODULESDIR=/nonexistent ENGINESDIR=/nonexistent &&
        make install_dev MODULESDIR=/nonexistent ENGINESDIR=/nonexistent
}

build_with_cmake() {
    local options=()
    case $2 in
        c-ares)
            options=(-DCARES_STATIC=ON -DCARES_SHARED=OFF -DCARES_BUILD_TOOLS=OFF)
            # With no getrandom() in glibc it keeps this file open, and each upgrade would inherit it.
            sed -i 's/RANDOM_FILE, "rb"/RANDOM_FILE, "rbe"/' src/lib/util/ares_rand.c
            grep -q '"rbe"' src/lib/util/ares_rand.c || return
            ;;
        nghttp2) options=(-DENABLE_LIB_ONLY=ON -DBUILD_STATIC_LIBS=ON -DENABLE_DOC=OFF) ;;
        libevent) options=(-DEVENT__LIBRARY_TYPE=STATIC
            -DEVENT__DISABLE_{OPENSSL,BENCHMARK,TESTS,REGRESS,SAMPLES}"=ON") ;;
        jansson) options=(-DJANSSON_{BUILD_DOCS,EXAMPLES}"=OFF" -DJANSSON_WITHOUT_TESTS=ON) ;;
        cmocka) options=(-DWITH_EXAMPLES=OFF) ;;
    esac
    cmake -S . -B built -G Ninja -DCMAKE_INSTALL_PREFIX="$1" -DCMAKE_INSTALL_LIBDIR=lib \
        -DCMAKE_BUILD_TYPE=None -DBUILD_SHARED_LIBS=OFF -DBUILD_TESTING=OFF "${options[@]}" &&
        ninja -C built install
}

build_libyaml() {
    autoreconf --install && ./configure --prefix="$1" --disable-shared && make -C src install &&
        make -C include install && make install-pkgconfigDATA
}

# from_source PREFIX NAME...: builds static libraries with $CC and $CFLAGS, from the newest
# source in Debian's stable release. PREFIX/licences/NAME/ gets each one's version and licence.
from_source() {
    local prefix=$1 source=$1/source name version record
    open_debian deb-src amd64 "${stable[@]}"
    for name in "${@:2}"; do
        record=$prefix/licences/$name version=$(newest_version "$name")
        [[ -f $record/version && $(<"$record/version") == "$version" ]] && continue
        echo "Building $name ${version:?Debian has no source for $name}"
        rm -rf "$source" "$record"
        mkdir -p "$source" "$record"
        (
            cd "$source" || exit
            quietly private_apt get source "$name=$version"
            cd ./*/ || exit
            case $name in
                openssl | libyaml) quietly "build_$name" "$prefix" ;;
                *) quietly build_with_cmake "$prefix" "$name" ;;
            esac
            find . -maxdepth 1 -type f \( -iname 'licen[cs]e*' -o -name COPYING \) \
                -exec cp {} "$record" \;
            cp debian/copyright "$record"
        )
        echo "$version" >"$record/version"
        rm -rf "$source"
    done
}

# add_headers PREFIX: the host's uthash, and its header for libnftables, which is loaded later.
add_headers() {
    mkdir -p "$1/include" "$1/lib/pkgconfig"
    cp -Rp /usr/include/{uthash.h,nftables} "$1/include"
    printf 'Name: libnftables\nDescription: Its header\nVersion: 1\n' \
        >"$1/lib/pkgconfig/libnftables.pc"
}

# Sets `libraries` to a prefix with the linked libraries, for glibc 2.17 and later.
use_portable_libraries() {
    libraries=$toolchains/portable
    use_glibc 2.17 14
    local hardening='-fstack-protector-strong -fstack-clash-protection -D_FORTIFY_SOURCE=2'
    CFLAGS="-O2 -fPIC $hardening -ffile-prefix-map=$libraries/source/=" \
        from_source "$libraries" "${linked_libraries[@]}" cmocka
    add_headers "$libraries"
}

# build_keepwarm FOLDER PREFIX [MESON_OPTION...]: with $CC, and only the libraries in PREFIX.
build_keepwarm() {
    rm -rf "$1"
    CC="$(command -v ccache) $CC" PKG_CONFIG_LIBDIR=$2/lib/pkgconfig CPPFLAGS="-isystem $2/include" \
        quietly meson setup "$1" -Dwerror=true "${@:3}"
    ninja -C "$1" --quiet -k 0
}
