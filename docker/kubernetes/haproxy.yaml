# A Service alone would pick pods at random and never retry.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: gateway-haproxy
spec:
  replicas: 2
  selector:
    matchLabels: { app.kubernetes.io/name: gateway-haproxy }
  minReadySeconds: 10
  template:
    metadata:
      labels: { app.kubernetes.io/name: gateway-haproxy }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "8404" }
    spec:
      terminationGracePeriodSeconds: 50 # the sleep below, and hard-stop-after
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 99
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: haproxy
          image: haproxy:lts-alpine
          ports:
            - { name: http, containerPort: 8080 }
            - { name: stats, containerPort: 8404 }
          env:
            - name: NAMESPACE
              valueFrom:
                fieldRef: { fieldPath: metadata.namespace }
            # Fully qualified, because HAProxy uses no search domains.
            - { name: GATEWAY_REPLICAS, value: "gateway-replicas.$(NAMESPACE).svc.cluster.local:8080" }
          resources:
            requests: { cpu: 250m, memory: 256Mi }
          readinessProbe:
            httpGet: { path: /health, port: stats }
            initialDelaySeconds: 3 # time to resolve the replicas
          livenessProbe:
            httpGet: { path: /health, port: stats }
          lifecycle:
            preStop:
              sleep: { seconds: 5 } # until the Service stops routing to this pod
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /usr/local/etc/haproxy, readOnly: true }
      volumes:
        - { name: config, configMap: { name: gateway-haproxy } }
---
apiVersion: v1
kind: Service
metadata:
  name: gateway
spec:
  selector: { app.kubernetes.io/name: gateway-haproxy }
  ports:
    - { name: http, port: 8080 }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: gateway-haproxy
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: gateway-haproxy }
