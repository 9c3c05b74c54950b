# Redis, the gateway, Prometheus and Grafana, published on this machine's loopback only.
#
#   OPERATOR_TOKEN=$(openssl rand -hex 24) docker compose -f deploy/compose.yaml up --build
name: redflect
services:
  redis:
    image: redis:8
    ports: [ "127.0.0.1:6379:6379" ]

  redflect:
    build: ..
    environment:
      REDFLECT_CONFIG: /etc/redflect/redflect.yaml
      OPERATOR_TOKEN: ${OPERATOR_TOKEN:?set OPERATOR_TOKEN to a long random text}
    volumes: [ "./redflect.yaml:/etc/redflect/redflect.yaml:ro" ]
    ports: [ "127.0.0.1:8080:8080" ]
    read_only: true
    # Longer than shutdownTimeoutSeconds.
    stop_grace_period: 25s
    depends_on: [ redis ]

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes: [ "./prometheus:/etc/prometheus:ro" ]
    ports: [ "127.0.0.1:9090:9090" ]

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /var/lib/grafana/dashboards/redflect.json
    volumes:
      - ./grafana/datasource.yaml:/etc/grafana/provisioning/datasources/prometheus.yaml:ro
      - ./grafana/provider.yaml:/etc/grafana/provisioning/dashboards/redflect.yaml:ro
      - ./grafana/dashboard.json:/var/lib/grafana/dashboards/redflect.json:ro
    ports: [ "127.0.0.1:3000:3000" ]
    depends_on: [ prometheus ]
