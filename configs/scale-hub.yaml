# A hub replica: it serves browsers from the bucket that scale-reflector.yaml fills, and needs no Redis.
# Run as many as the clients need, behind any load balancer.
#
#   redflect run configs/scale-hub.yaml
#   redflect watch 'redis/**'

services:
  - serviceName: edge
    serviceType: NatsToHub
    config:
      application:
        url: ${NATS_URL:-nats://localhost:4222}
        bucket: redis
        # credentialsFile: redflect.creds
