# One of several replicas that reflect a Redis cluster into a NATS bucket. scale-hub.yaml serves that
# bucket to browsers, and docs/scaling.md explains both.
#
#   PARTITION=0/2 redflect run configs/scale-reflector.yaml --listen 127.0.0.1:8081
#   PARTITION=1/2 redflect run configs/scale-reflector.yaml --listen 127.0.0.1:8082

publishers:
  mesh:
    type: nats
    url: ${NATS_URL:-nats://localhost:4222}      # a cluster's servers go here with commas
    bucket: redis
    replicas: ${NATS_REPLICAS:-1}                # 3 in a cluster, so that the bucket outlives a server
    heartbeatSeconds: 5                          # hub replicas turn stale after three missed ones

services:
  # Every replica has the same name, and a partition of its own.
  - serviceName: keys
    serviceType: RedisToTopics
    config:
      publishers: [ mesh ]
      application:
        redisURI: ${REDIS_URI:-redis://localhost}   # one node of a cluster is enough
        partition: ${PARTITION:-0/1}
