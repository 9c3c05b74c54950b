groups:
  - name: redflect
    rules:
      # A gateway that is gone reports nothing, so none of the other alerts would fire.
      - alert: RedflectUnreachable
        expr: up{job="redflect"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Gateway {{ $labels.instance }} cannot be scraped."

      - alert: RedflectStale
        expr: sum without (state) (redflect_service_state{state=~"stale|syncing"}) == 1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Service {{ $labels.service }} has not been live for five minutes. `redflect status` says why."

      # 2.5 is a bucket's bound, so the comparison does not depend on interpolation.
      - alert: RedflectLagging
        expr: histogram_quantile(0.99, rate(redflect_publish_lag_seconds_bucket[5m])) > 2.5
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Over 1% of the batches of {{ $labels.service }} take over 2.5 s to reach {{ $labels.publisher }}."

      - alert: RedflectPublisherDown
        expr: redflect_publisher_up == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Publisher {{ $labels.publisher }} of {{ $labels.service }} is down, so its topics are stale."

      # Every gateway on a queue reports the same lengths, so these take one of them.
      - alert: RedflectQueueGrowing
        expr: max by (service, queue) (deriv(redflect_queue_depth[10m]) > 0 and redflect_queue_depth > 100)
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Queue {{ $labels.queue }} has grown for 15 minutes. Its workers are not keeping up."

      - alert: RedflectDeadLetters
        expr: max by (service, queue) (redflect_queue_failed) > 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "Queue {{ $labels.queue }} has failed messages. Inspect them, then `redflect queue redrive`."
