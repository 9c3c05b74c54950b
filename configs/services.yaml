# Several services in one gateway, each with a Redis and a prefix of its own.
http:
  listen: 127.0.0.1:8080

services:
  - serviceName: accounts
    serviceType: RedisToTopics
    description: Profiles and leaderboards, behind Sentinel
    config:
      application:
        redisURI: redis-sentinel://localhost:26379,localhost:26380#accounts
        password: ${ACCOUNTS_PASSWORD:-}   # empty counts as none
        keyFilter: [ "user:*", "board:*" ]
        keyExclude: "user:*:session"
        topicPathPrefix: accounts/         # user:7 becomes accounts/user/7
        rules:                             # the first that matches a key applies
          - { keys: "user:*", fields: [ name, status ] }
          - { keys: "board:*", last: 10, minIntervalMs: 200 }

  - serviceName: catalogue
    serviceType: RedisToTopics
    description: Product documents, in a cluster
    config:
      application:
        redisURI: redis-cluster://localhost:7000,localhost:7001
        keyDelimiter: "."                  # product.42 becomes catalogue/product/42
        topicPathPrefix: catalogue/
        maxValueBytes: 1048576             # larger values are marked as skipped
        rules:
          - { keys: "product.*", jsonStrings: true }
