# To install: fill in config.yaml, secret.yaml and the image below, then `kubectl apply -k` this folder.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - rbac.yaml
  - secret.yaml
  - statefulset.yaml
  - ingressclass.yaml
  - default-backend.yaml
# The ConfigMap's name ends in a hash of its content, so a changed config rolls the pods.
configMapGenerator:
  - name: octavia-ingress-controller-config
    namespace: kube-system
    files: [config.yaml]
images:
  - name: octavia-ingress-controller
    newName: octavia-ingress-controller  # such as registry.example.com/octavia-ingress-controller
