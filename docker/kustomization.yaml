# kubectl apply -f docker/kubernetes/volumes.yaml && kubectl apply -k docker
# This file is here, not in kubernetes/, because kustomize reads nothing above its own directory.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

# Do not add volumes.yaml: `kubectl delete -k` would delete the claim that holds uploaded voices.
resources:
  - kubernetes/replicas.yaml
  - kubernetes/scaling.yaml
  - kubernetes/haproxy.yaml
  - kubernetes/valkey.yaml

images:
  - { name: gateway, newName: registry.example.com/gateway, newTag: cpu }

# Each name gets a hash of its content, so a changed file starts a rolling restart.
configMapGenerator:
  - { name: gateway, files: [gateway.toml] }
  - { name: gateway-haproxy, files: [haproxy.cfg] }
