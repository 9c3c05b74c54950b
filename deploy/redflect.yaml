# The gateway's config in the Compose stack.
http:
  listen: 0.0.0.0:8080
auth:
  # Prometheus scrapes without a token. Everything else needs one.
  anonymous: [ metrics ]
  tokens:
    - { name: operator, token: "${OPERATOR_TOKEN}", grants: [ "read:**", admin, "submit:jobs", "consume:jobs" ] }
services:
  - serviceName: keys
    serviceType: RedisToTopics
    config:
      application: { redisURI: "redis://redis", keyExclude: "*{jobs}*" }
  - serviceName: work
    serviceType: RedisQueues
    config:
      application:
        redisURI: redis://redis
        queues:
          - name: jobs
            sourceList: "{jobs}:new"
            sinkList: "{jobs}:new"
            processingList: "{jobs}:working"
            errorList: "{jobs}:failed"
