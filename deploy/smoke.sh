#!/usr/bin/env bash
# Starts the Compose cluster, loads it, queries it, restarts its containers and checks the rows. It uses a project
# name, ports and secrets of its own, and removes its containers, volumes and images afterwards.
#
#   deploy/smoke.sh                                 the ordinary build, from source
#   deploy/smoke.sh --binary FILE                   with a binary that is already built
#   deploy/smoke.sh --binary FILE --local-base      and a base image made from this machine's files, so no pull
set -euo pipefail

readonly ROWS=100000
readonly SERVICES=(pe amp-0 amp-1 amp-2 amp-3)

fail() {
    echo "smoke: $*" >&2
    exit 1
}

binary=
local_base=
while (($#)); do
    case $1 in
        --binary) binary=$(realpath "${2:?--binary needs a file}") && shift ;;
        --local-base) local_base=yes ;;
        *) fail "usage: $0 [--binary FILE [--local-base]]" ;;
    esac
    shift
done
[[ -z $binary || -x $binary ]] || fail "$binary is not a program"
[[ -z $local_base || -n $binary ]] || fail "--local-base has no compiler, so it needs --binary"

cd "$(dirname "$0")/.."
docker info >/dev/null 2>&1 || fail "no Docker engine answers"
if docker compose version >/dev/null 2>&1; then
    compose_program=(docker compose)
elif command -v docker-compose >/dev/null; then
    compose_program=(docker-compose)
else
    fail "neither 'docker compose' nor 'docker-compose' is installed"
fi

random_hex() { od -An -N"$1" -tx1 /dev/urandom | tr -d ' \n'; }

project=amphora-smoke-$(random_hex 4)
base_image=$project-base
scratch=$(mktemp -d)
AMPHORA_PASSWORD=$(random_hex 16)
AMPHORA_CLUSTER_SECRET=$(random_hex 16)
# With no port after the host, Docker picks a free one.
export AMPHORA_PASSWORD AMPHORA_CLUSTER_SECRET AMPHORA_PUBLISH_PG=127.0.0.1: AMPHORA_PUBLISH_GRPC=127.0.0.1:

compose() { "${compose_program[@]}" --project-name "$project" --file docker-compose.yml "$@"; }

clean_up() {
    local status=$?
    ((status == 0)) || compose logs --no-color --tail 40 >&2 || true
    compose down --volumes --rmi local --timeout 5 >/dev/null 2>&1 || true
    # The build's first stage has no name, so it is found by its label.
    docker image prune --force --filter "label=amphora.smoke=$project" >/dev/null || true
    [[ -z $local_base ]] || docker image rm "$base_image" >/dev/null 2>&1 || true
    [[ -z $binary ]] || rm -rf deploy/prebuilt
    rm -rf "$scratch"
}
trap clean_up EXIT

# An image with the few programs that the Dockerfile and the health checks run, and the libraries of those and ours.
make_base_image() {
    local root=$scratch/root programs=() name library
    for name in sh bash cp mkdir chown; do
        programs+=("$(type -P "$name")")
        install -D "${programs[-1]}" "$root/bin/$name"
    done
    for library in $(ldd "$binary" "${programs[@]}" | awk '/^\t/' | grep -o '/[^ ]*' | sort -u); do
        install -D "$library" "$root$library"
    done
    install -d -m 1777 "$root/tmp"
    tar -C "$root" -c . | docker import --change "LABEL amphora.smoke=$project" - "$base_image" >/dev/null
}

# Runs a command until it succeeds, for up to two minutes.
eventually() {
    local deadline=$((SECONDS + 120))
    until "$@" >"$scratch/output" 2>&1; do
        ((SECONDS < deadline)) || fail "gave up on '$*': $(cat "$scratch/output")"
        sleep 1
    done
}

in_pe() { compose exec -T pe "$@"; }

is_healthy() { [[ $(docker inspect --format '{{.State.Health.Status}}' "$(compose ps -q "$1")") == healthy ]]; }

# expect ANSWER QUERY
expect() {
    local answer
    answer=$(in_pe amphora sql --command "COPY ($2) TO STDOUT (FORMAT csv)" </dev/null) || return
    [[ $answer == "$1" ]] || fail "expected '$1' but got '$answer' from: $2"
}

all_amps_online() {
    in_pe amphora sql --command "COPY (SELECT count(*) FROM DBC.AMPsV WHERE State = 'online') TO STDOUT" </dev/null |
        grep -qx 4
}

check_rows() {
    eventually all_amps_online
    expect "$ROWS,$((ROWS * (ROWS + 1) / 2))" "SELECT count(*), sum(id) FROM items"
    expect "item 4242" "SELECT name FROM items WHERE id = 4242"
    expect 4 "SELECT count(*) FROM DBC.TableSizeV WHERE TableName = 'items' AND RowCount > 0"
    # This join is not on the primary index, so the AMPs have to reach each other.
    expect "$ROWS" "SELECT count(*) FROM items a JOIN items b ON a.name = b.name"
}

echo "== Building"
build_arguments=()
if [[ -n $binary ]]; then
    install -D "$binary" deploy/prebuilt/amphora
    # No compiler is needed, so the small image serves for both stages.
    image=debian:bookworm-slim
    if [[ -n $local_base ]]; then
        make_base_image
        image=$base_image
    fi
    build_arguments=(--build-arg BINARY=prebuilt --build-arg "BUILD_IMAGE=$image" --build-arg "BASE_IMAGE=$image")
fi
compose build "${build_arguments[@]}" >"$scratch/output" 2>&1 || fail "the build failed: $(cat "$scratch/output")"

echo "== Starting"
compose up --detach
for service in "${SERVICES[@]}"; do
    eventually is_healthy "$service"
done

echo "== Refusing a wrong password"
if in_pe amphora sql --password wrong --command "SELECT 1" </dev/null 2>"$scratch/output"; then
    fail "a wrong password was accepted"
fi
grep -q 28P01 "$scratch/output" || fail "a wrong password gave another error: $(cat "$scratch/output")"

echo "== Loading and querying"
in_pe amphora sql --command "CREATE TABLE items (id INTEGER, name VARCHAR(20)) UNIQUE PRIMARY INDEX (id)" </dev/null
seq "$ROWS" | awk 'BEGIN { print "id,name" } { print $1 ",item " $1 }' | in_pe amphora load items -
check_rows

if command -v psql >/dev/null; then
    echo "== Querying the published PostgreSQL port"
    count=$(PGPASSWORD=$AMPHORA_PASSWORD psql "postgresql://dbc@$(compose port pe 5433)/amphora" \
        -XAtc "SELECT count(*) FROM items")
    [[ $count == "$ROWS" ]] || fail "psql counted $count rows"
fi

echo "== Killing an AMP"
compose kill amp-2
compose start amp-2
# The PE may not have noticed yet, and would then still call the AMP online.
eventually in_pe amphora sql --command "SELECT sum(id) FROM items"
check_rows

echo "== Replacing every container, keeping the volumes"
compose down
compose up --detach
check_rows
in_pe amphora check </dev/null

echo "== The Compose cluster works"
