# shellcheck shell=bash
# Sourced by the test scripts: where the installed tools live, and their place on PATH.
export CALLWARD_TEST_CACHE=${CALLWARD_TEST_CACHE:-/var/tmp/callward-tests}
export PATH=$CALLWARD_TEST_CACHE/python/bin:$CALLWARD_TEST_CACHE/programs/bin:$CALLWARD_TEST_CACHE/linters/bin:$PATH:/usr/sbin:/sbin
export NPM_CONFIG_UPDATE_NOTIFIER=false
