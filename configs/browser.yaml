# Live Redis data in front of your own customers, with nothing in between.
#
#   export JWT_SECRET=$(openssl rand -hex 32) ADMIN_TOKEN=$(openssl rand -hex 32)
#   redflect run configs/browser.yaml
#
# Then, with the same variables:
#
#   redis-cli HSET user:ada:profile name Ada status here password hunter2
#   redflect watch 'redis/**' --token "$(redflect token configs/browser.yaml --sub ada)"
#
# docs/security.md explains each part.

http:
  # Use 0.0.0.0:8080 to face the network, with `tls` below or behind a proxy that ends TLS.
  listen: "${LISTEN:-127.0.0.1:8080}"
  # tls: { certFile: cert.pem, keyFile: key.pem }

  # Keeps metrics, health checks and the admin routes off the public listener.
  # operationsListen: 127.0.0.1:9090

  # Where your pages come from. Those of any other origin are refused.
  allowedOrigins: [ "${APP_ORIGIN:-http://localhost:3000}" ]

  # Strangers get less room than the defaults give.
  limits:
    maxConnections: 10000
    maxSubscriptions: 32
    maxSelectors: 128
    maxBacklogBytes: 4194304
    maxBodyBytes: 65536

auth:
  # What anyone may read, signed in or not.
  anonymous: [ "read:redis/public/**" ]

  # For you: the console, `redflect status` and `redflect verify`.
  tokens:
    - { name: operator, token: "${ADMIN_TOKEN}", grants: [ admin, metrics, "read:**" ] }

  # For your users. Your back end signs a short-lived token whose `sub` is the user's id.
  # With an identity provider, replace `secret` with `jwksUrl`, `issuer` and `audience`.
  jwt:
    secret: "${JWT_SECRET}"
    grants: [ "read:redis/user/{sub}/**" ]

services:
  - serviceName: app
    serviceType: RedisToTopics
    config:
      application:
        redisURI: "${REDIS_URI:-redis://localhost}"
        # Other keys never enter the gateway, whatever is granted.
        keyFilter: [ "user:*", "public:*" ]
        rules:
          # Only these fields are published, so a password beside them stays in Redis.
          - { keys: "user:*:profile", fields: [ name, status ] }
          # The top ten of a leaderboard, at most five times a second.
          - { keys: "public:board:*", last: 10, minIntervalMs: 200 }
