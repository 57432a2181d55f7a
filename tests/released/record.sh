#!/bin/sh
# record.sh ENVIRONMENT ARCHIVE: runs program.py with the Oarlock that is installed in ENVIRONMENT,
# and packs its job folders and mirrors. It runs in namespaces of its own, so that the records name
# neither the machine nor its folders.
set -eu
if [ "$$" != 1 ]; then
  exec unshare --map-root-user --mount --uts --net --pid --fork --mount-proc "$0" "$(realpath "$1")" "$(realpath "$2")"
fi
ip link set lo up
hostname localhost
mount -t tmpfs tmpfs /srv
cp "$(dirname "$0")/program.py" /srv
cd /srv
export OARLOCK_HOME=/srv/home
for form in state shards folder lone; do
  "$1/bin/oarlock" run -n $form -w 2 --checkpoint-url file:///srv/mirror/$form program.py $form 2
done
tar --create --gzip --sort=name --owner=0 --group=0 --file "$2" home/jobs mirror
