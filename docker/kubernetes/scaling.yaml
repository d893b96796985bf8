apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: gateway
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: gateway }
  minReplicas: 2
  maxReplicas: 16
  metrics:
    # The fraction of slots in use in a pod's fullest module, from prometheus-adapter.values.yaml.
    - type: Pods
      pods:
        metric: { name: gateway_slots_used_ratio }
        target: { type: AverageValue, averageValue: 600m }
  behavior:
    # Scale down slowly: a terminating pod closes the streams that outlast its drain.
    scaleDown:
      stabilizationWindowSeconds: 900
      policies:
        - { type: Pods, value: 1, periodSeconds: 300 }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: gateway
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: { app.kubernetes.io/name: gateway }
