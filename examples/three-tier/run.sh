#!/bin/bash
# Runs the five agents of flume.conf, sends 200,000 lines, kills a collector on the way, and counts what arrived.
# TAILRACE names the binary. WORK, an empty folder, and the three ports may be set too.
set -euo pipefail

conf="$(dirname "$0")/flume.conf"
export WORK="${WORK:-$(mktemp -d)}"
export COLLECTOR1_PORT="${COLLECTOR1_PORT:-4141}" COLLECTOR2_PORT="${COLLECTOR2_PORT:-4142}" STORE_PORT="${STORE_PORT:-4143}"
declare -A pid
trap 'jobs -pr | xargs -r kill; wait' EXIT

start() {
    "${TAILRACE:-tailrace}" agent -f "$conf" -n "$1" >>"$WORK/$1.log" 2>&1 &
    pid[$1]=$!
}

write() {
    for edge in edge1 edge2; do seq -f "$edge line %.0f" "$1" "$2" >>"$WORK/$edge/in/app.log"; done
}

stored() {
    find "$WORK/out" -type f -not -name '.*' -exec cat {} + 2>/dev/null || true
}

await() {
    for _ in $(seq 600); do
        (($(stored | sort -u | wc -l) >= $1)) && return
        sleep 0.2
    done
    echo "gave up waiting for $1 lines; see the logs in $WORK" >&2
    exit 1
}

mkdir -p "$WORK"/{edge1/in,edge2/in,out}
for agent in store collector1 collector2 edge1 edge2; do start "$agent"; done
write 1 50000
await 100000

write 50001 100000
echo "killing collector2, and starting it again"
kill -9 "${pid[collector2]}"
wait "${pid[collector2]}" 2>/dev/null || true
start collector2
await 200000

for agent in edge1 edge2 collector1 collector2 store; do
    kill "${pid[$agent]}"
    wait "${pid[$agent]}"
done
echo "stored $(stored | wc -l) lines, $(stored | sort -u | wc -l) distinct, in $WORK/out"
