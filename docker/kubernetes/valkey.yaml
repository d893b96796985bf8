# No data needs persistence, so there is no volume.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: gateway-valkey
spec:
  replicas: 1
  strategy: { type: Recreate } # two instances at once would partition the rooms
  selector:
    matchLabels: { app.kubernetes.io/name: gateway-valkey }
  template:
    metadata:
      labels: { app.kubernetes.io/name: gateway-valkey }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: valkey
          image: valkey/valkey:9-alpine
          args: [valkey-server, --save, "", --requirepass, $(REDIS_PASSWORD)]
          ports:
            - { name: redis, containerPort: 6379 }
          env:
            - name: REDIS_PASSWORD
              valueFrom:
                secretKeyRef: { name: gateway, key: redis-password }
          resources:
            requests: { cpu: 100m, memory: 128Mi }
          readinessProbe:
            tcpSocket: { port: redis }
            periodSeconds: 2
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
---
apiVersion: v1
kind: Service
metadata:
  name: gateway-valkey
spec:
  selector: { app.kubernetes.io/name: gateway-valkey }
  ports:
    - { name: redis, port: 6379 }
