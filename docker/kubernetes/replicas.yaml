apiVersion: apps/v1
kind: Deployment
metadata:
  name: gateway
spec:
  # The autoscaler sets `replicas`.
  selector:
    matchLabels: { app.kubernetes.io/name: gateway }
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  minReadySeconds: 30 # so that HAProxy resolves the new pod before an old one terminates
  progressDeadlineSeconds: 2400
  template:
    metadata:
      labels: { app.kubernetes.io/name: gateway }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "8080" }
    spec:
      terminationGracePeriodSeconds: 40 # notice_s, drain_s, and a few seconds to flush transcripts
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: gateway }
      containers:
        - name: gateway
          image: gateway
          args: [worker, --config, /etc/gateway/gateway.toml]
          ports:
            - { name: http, containerPort: 8080 }
          env:
            - name: GATEWAY_API_KEY
              valueFrom:
                secretKeyRef: { name: gateway, key: api-key }
            - name: REDIS_PASSWORD
              valueFrom:
                secretKeyRef: { name: gateway, key: redis-password }
            - { name: GATEWAY_REDIS_URL, value: "redis://:$(REDIS_PASSWORD)@gateway-valkey:6379" }
            - { name: FORWARDED_ALLOW_IPS, value: "*" }
            # Otherwise each engine starts a thread for every core of the node.
            - name: PYTHON_CPU_COUNT
              valueFrom:
                resourceFieldRef: { resource: requests.cpu }
          resources:
            # No CPU limit: a throttled engine misses its frame deadlines.
            requests: { cpu: "2", memory: 4Gi }
            limits: { memory: 4Gi }
          # The port opens before the weights load, so liveness does not wait for them.
          startupProbe:
            httpGet: { path: /health/live, port: http }
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /health/live, port: http }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /health, port: http }
            periodSeconds: 2
            timeoutSeconds: 5
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/gateway, readOnly: true }
            - { name: weights, mountPath: /weights }
            - { name: data, mountPath: /data }
            - { name: spool, mountPath: /tmp }
      volumes:
        - { name: config, configMap: { name: gateway } }
        - { name: weights, persistentVolumeClaim: { claimName: gateway-weights } }
        - { name: data, persistentVolumeClaim: { claimName: gateway-data } }
        - { name: spool, emptyDir: { sizeLimit: 10Gi } } # above [limits] spool_bytes
---
# Headless, so that HAProxy resolves its name to every ready pod.
apiVersion: v1
kind: Service
metadata:
  name: gateway-replicas
spec:
  clusterIP: None
  selector: { app.kubernetes.io/name: gateway }
  ports:
    - { name: http, port: 8080 }
