# shellcheck shell=bash
# Sourced from the top of the checkout by the benchmark commands.
# shellcheck source=tests/support/environment.sh
source tests/support/environment.sh

# launch MODULE ARGUMENT...: installs the peers, builds the sidecar unless told not to, runs the module.
launch() {
  tests/tools/install bench
  [[ " $* " =~ \ (--no-build|--programs|--help|-h)[\ =] ]] || cargo build --release --workspace --locked
  PYTHONPATH=tests exec python -m "$@"
}
