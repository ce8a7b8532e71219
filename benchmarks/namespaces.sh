#!/usr/bin/env bash
# Trains on ogbn-arxiv's graph across two network namespaces, which stand in for two hosts: each has
# its own address, folder and shard. Prints the bytes that crossed. Needs root and iproute2.
#
#     benchmarks/namespaces.sh [OPTIONS OF fastdiff train]
set -euo pipefail
python=${PYTHON:-python}
data=(ogbn-arxiv --random-features 128)
folder=$(mktemp -d)
name=fastdiff-$$
trap 'rm -r "$folder"; ip netns delete "$name-0"; ip netns delete "$name-1"' EXIT

ip netns add "$name-0"
ip netns add "$name-1"
ip link add wire netns "$name-0" type veth peer name wire netns "$name-1"
"$python" -m fastdiff partition "${data[@]}" --parts 2 --out "$folder/all"

hosts=()
for host in 0 1; do
  ip -n "$name-$host" address add "192.0.2.$((host + 1))/24" dev wire
  ip -n "$name-$host" link set wire up
  ip -n "$name-$host" link set lo up
  mkdir -p "$folder/$host/shards"
  cd "$folder/$host"
  mv "../all/shard-$host.safetensors" shards
  cp ../all/shards.json shards
  GLOO_SOCKET_IFNAME=wire OMP_NUM_THREADS=1 ip netns exec "$name-$host" \
    "$python" -m torch.distributed.run --nnodes 2 --node-rank "$host" --master-addr 192.0.2.1 \
    -m fastdiff train "${data[@]}" --shards shards --device cpu --out run "$@" &
  hosts+=($!)
done
status=0
for pid in "${hosts[@]}"; do wait "$pid" || status=$?; done

for host in 0 1; do
  sent=$(ip netns exec "$name-$host" cat /sys/class/net/wire/statistics/tx_bytes)
  echo "host $host sent $sent bytes and has: $(cd "$folder/$host" && echo */*)"
done
exit "$status"
