#!/bin/busybox sh
# The guest's first process: runs each line that comes over the serial port.
/bin/busybox --install -s /bin
mkdir -p /proc /sys /dev /tmp
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
export OSM_CACHE_DIR=/tmp OSM_TMP_DIR=/tmp
stty -echo
printf '\n@@ 0\n'
while read -r line; do
    sh -c "$line" </dev/null 2>&1
    printf '\n@@ %d\n' $?
done
poweroff -f
