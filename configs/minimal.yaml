# Every key of the local Redis, as topics under redis/, on http://127.0.0.1:8080.
# `redflect run` with no config does the same.
services:
  - serviceName: default
    serviceType: RedisToTopics
    config:
      application:
        redisURI: ${REDIS_URI:-redis://localhost}
