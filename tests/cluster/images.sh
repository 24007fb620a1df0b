# shellcheck shell=bash
# Sourced by the scripts that build images. They need root, but no Docker engine and no registry.

CACHE=${CALLWARD_TEST_CACHE:-/var/tmp/callward-tests}
mkdir -p "$CACHE"

if ! dpkg -L buildah mmdebstrap >/dev/null 2>&1; then
  apt-get -o DPkg::Lock::Timeout=300 update -qq
  DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=300 install -y -qq \
    --no-install-recommends buildah mmdebstrap >/dev/null
fi

# A store of our own, so that pruning it never touches the caller's images.
buildah() {
  command buildah --root "$CACHE/images" --runroot "$CACHE/images-run" --storage-driver overlay "$@"
}

# debian_image NAME [PACKAGE...]: makes a minimal Debian image, once for each list of packages.
# It has this machine's release, so that programs linked here run in it. Prints the image's name.
debian_image() {
  local release image container rootfs
  release=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
  image=localhost/$1:$release-$(cksum <<<"$*" | cut -d' ' -f1)
  shift
  if ! buildah inspect --type image "$image" >/dev/null 2>&1; then
    rootfs=$(mktemp -p "$CACHE" --suffix .tar)
    mmdebstrap --quiet --variant apt --include "base-files $*" --dpkgopt force-unsafe-io \
      --dpkgopt 'path-exclude=/usr/share/doc/*' --dpkgopt 'path-exclude=/usr/share/locale/*' \
      "$release" "$rootfs" </dev/null
    container=$(buildah from scratch)
    buildah add --quiet "$container" "$rootfs" /
    buildah config --env PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$container"
    buildah commit --quiet --rm "$container" "$image"
    rm "$rootfs"
  fi >&2
  echo "$image"
}

# save_image IMAGE ARCHIVE: uncompressed, which is the quickest to write and to load.
save_image() {
  rm -f "$2.partial"
  buildah push --quiet "$1" "docker-archive:$2.partial:$1"
  mv "$2.partial" "$2"
}
