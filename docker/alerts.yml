# Replicas are scraped as job "gateway". A Mimi module's slots are its rooms, which are normally all in
# use, so GatewayNearlyFull excludes the module named "rooms".
groups:
  - name: gateway
    rules:
      - alert: GatewayDown
        expr: absent(up{job="gateway"} == 1)
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: No replica answers.

      - alert: GatewayModuleDown
        expr: max by (module) (gateway_module_up) == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No replica serves module {{ $labels.module }}.

      - alert: GatewayReplicaDown
        expr: up{job="gateway"} == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: Replica {{ $labels.instance }} does not answer.

      - alert: GatewayModuleStuck
        expr: gateway_module_up == 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: Module {{ $labels.module }} on {{ $labels.instance }} does not load; its log says why.

      - alert: GatewayEngineCrashing
        expr: increase(gateway_restarts_total[15m]) > 2
        labels: { severity: warning }
        annotations:
          summary: The engine of {{ $labels.module }} on {{ $labels.instance }} keeps crashing or hanging.

      - alert: GatewayRefusing
        expr: sum by (module) (rate(gateway_refused_total[2m])) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Module {{ $labels.module }} keeps refusing streams; add replicas.

      - alert: GatewayNearlyFull
        expr: sum by (module) (gateway_slots_used{module!="rooms"}) / sum by (module) (gateway_slots) > 0.85
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Module {{ $labels.module }} has {{ $value | humanizePercentage }} of its slots in use.

      - alert: GatewayRedisDown
        expr: min by (instance) (gateway_redis_up) == 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: Replica {{ $labels.instance }} cannot reach Redis, so its rooms are cut off from the others.

      - alert: GatewayRequestsFailing
        expr: |
          sum(rate(haproxy_frontend_http_responses_total{proxy="clients", code="5xx"}[5m]))
            / sum(rate(haproxy_frontend_http_responses_total{proxy="clients"}[5m])) > 0.02
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests fail even after HAProxy's retries."

      - alert: GatewayProxyDown
        expr: up{job="haproxy"} == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: HAProxy at {{ $labels.instance }} does not answer.
