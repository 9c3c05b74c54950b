apiVersion: 1
providers:
  - { name: redflect, type: file, options: { path: /var/lib/grafana/dashboards } }
