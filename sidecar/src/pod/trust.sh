#!/bin/sh
# Runs once in an agent's own image, with its environment and mounts. For each usual variable it
# writes a file with the roots that the variable stood for, plus the pod's authority.
#
#   trust.sh PUBLIC_DIR OUT_DIR SIDECAR_UID
set -eu
public=$1 out=$2
tool() { "$public/busybox" "$@"; }

# Admission cannot see an image's USER, and the firewall lets the sidecar's user out.
if [ "$(tool id -u)" = "$3" ]; then
  echo "This image runs as user $3, like the Callward sidecar. Set another runAsUser." |
    tool tee /dev/termination-log >&2
  exit 1
fi

system=$public/ca-bundle.pem
for file in /etc/ssl/cert.pem /etc/ssl/ca-bundle.pem /etc/pki/tls/certs/ca-bundle.crt \
  /etc/ssl/certs/ca-certificates.crt; do
  [ ! -s "$file" ] || system=$file
done

write() {
  name=$1
  shift
  for file in "$@" "$public/ca.pem"; do
    if [ -d "$file" ]; then
      tool cat "$file"/*.[0-9] || true
    elif [ -r "$file" ]; then
      tool cat "$file"
    fi
    echo
  done >"$out/$name.pem"
}

tool mkdir -p "$out"
openssl=${SSL_CERT_FILE:-$system}
write SSL_CERT_FILE "$openssl"
write CURL_CA_BUNDLE "${CURL_CA_BUNDLE:-$openssl}"
write GIT_SSL_CAINFO "${GIT_SSL_CAINFO:-$openssl}"
write NODE_EXTRA_CA_CERTS "${NODE_EXTRA_CA_CERTS:-}"

# Unless told otherwise, these clients bring public roots of their own.
own_or_public() {
  if [ -n "$2" ]; then write "$1" "$2"; else write "$1" "$system" "$public/ca-bundle.pem"; fi
}
own_or_public REQUESTS_CA_BUNDLE "${REQUESTS_CA_BUNDLE:-${CURL_CA_BUNDLE:-}}"
own_or_public AWS_CA_BUNDLE "${AWS_CA_BUNDLE:-${REQUESTS_CA_BUNDLE:-${SSL_CERT_FILE:-}}}"
own_or_public GRPC_DEFAULT_SSL_ROOTS_FILE_PATH "${GRPC_DEFAULT_SSL_ROOTS_FILE_PATH:-}"

# Kubernetes clients trust only the ca.crt beside their token. For a pod whose policy declares the
# API, this folder takes that one's place, and its links follow the token as it is renewed.
account=/var/run/secrets/kubernetes.io/serviceaccount
if [ -r "$account/ca.crt" ]; then
  tool mkdir -p "$out/account"
  tool cat "$account/ca.crt" "$public/ca.pem" >"$out/account/ca.crt"
  for name in token namespace; do
    tool ln -sf "$account-own/$name" "$out/account/$name"
  done
fi
