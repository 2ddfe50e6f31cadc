#!/bin/sh
# Running interfaces are not restarted: that would cut their traffic, perhaps the upgrade's own.
set -e
[ ! -d /run/systemd/system ] || systemctl daemon-reload
