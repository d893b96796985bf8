# kubectl apply -f docker/kubernetes/volumes.yaml
# Not part of the kustomization, so that `kubectl delete -k docker` keeps the uploaded voices and weights.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: gateway-weights
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: { storage: 20Gi }
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: gateway-data
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: { storage: 5Gi }
