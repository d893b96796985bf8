# Values for the prometheus-adapter Helm chart, which gives the autoscaler its metric.
# A Mimi module's slots are its rooms, and more replicas add none, so "rooms" is excluded.
rules:
  custom:
    - seriesQuery: gateway_slots_used{namespace!="",pod!=""}
      resources:
        overrides:
          namespace: { resource: namespace }
          pod: { resource: pod }
      name: { as: gateway_slots_used_ratio }
      metricsQuery: >-
        max by (<<.GroupBy>>) (
        avg_over_time(gateway_slots_used{<<.LabelMatchers>>,module!="rooms"}[1m])
        / gateway_slots{<<.LabelMatchers>>})
