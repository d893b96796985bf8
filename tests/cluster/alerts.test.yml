rule_files: [../../docker/alerts.yml]

tests:
  - name: nothing fires on a healthy cluster, even with its one room taken
    interval: 1m
    input_series:
      - { series: 'up{job="gateway", instance="a"}', values: 1x60 }
      - { series: 'up{job="haproxy", instance="p"}', values: 1x60 }
      - { series: 'gateway_module_up{instance="a", module="rooms"}', values: 1x60 }
      - { series: 'gateway_slots{instance="a", module="rooms"}', values: 1x60 }
      - { series: 'gateway_slots_used{instance="a", module="rooms"}', values: 1x60 }
      - { series: 'gateway_slots{instance="a", module="whisper"}', values: 8x60 }
      - { series: 'gateway_slots_used{instance="a", module="whisper"}', values: 6x60 }
      - { series: 'gateway_refused_total{instance="a", module="whisper"}', values: 0x36 1x23 }
      - { series: 'gateway_restarts_total{instance="a", module="whisper"}', values: 0x36 1x23 }
      - { series: 'gateway_redis_up{instance="a", module="rooms"}', values: 1x60 }
      - { series: 'haproxy_frontend_http_responses_total{proxy="clients", code="2xx"}', values: 0+100x60 }
      - { series: 'haproxy_frontend_http_responses_total{proxy="clients", code="5xx"}', values: 0+1x60 }
    promql_expr_test:
      - { expr: 'count_over_time(ALERTS{alertstate="firing"}[1h])', eval_time: 60m, exp_samples: [] }

  - name: each alert fires on its fault
    interval: 1m
    input_series:
      - { series: 'up{job="gateway", instance="a"}', values: 0x60 }
      - { series: 'up{job="haproxy", instance="p"}', values: 0x60 }
      - { series: 'gateway_module_up{instance="a", module="piper"}', values: 0x60 }
      - { series: 'gateway_slots{instance="a", module="whisper"}', values: 8x60 }
      - { series: 'gateway_slots_used{instance="a", module="whisper"}', values: 7x60 }
      - { series: 'gateway_refused_total{instance="a", module="whisper"}', values: 0+1x60 }
      - { series: 'gateway_restarts_total{instance="a", module="whisper"}', values: 0+1x60 }
      - { series: 'gateway_redis_up{instance="a", module="rooms"}', values: 0x60 }
      - { series: 'haproxy_frontend_http_responses_total{proxy="clients", code="2xx"}', values: 0+100x60 }
      - { series: 'haproxy_frontend_http_responses_total{proxy="clients", code="5xx"}', values: 0+5x60 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - { labels: '{alertname="GatewayDown"}', value: 1 }
          - { labels: '{alertname="GatewayModuleDown"}', value: 1 }
          - { labels: '{alertname="GatewayReplicaDown"}', value: 1 }
          - { labels: '{alertname="GatewayModuleStuck"}', value: 1 }
          - { labels: '{alertname="GatewayEngineCrashing"}', value: 1 }
          - { labels: '{alertname="GatewayRefusing"}', value: 1 }
          - { labels: '{alertname="GatewayNearlyFull"}', value: 1 }
          - { labels: '{alertname="GatewayRedisDown"}', value: 1 }
          - { labels: '{alertname="GatewayRequestsFailing"}', value: 1 }
          - { labels: '{alertname="GatewayProxyDown"}', value: 1 }
