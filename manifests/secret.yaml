# Rendered from the chart by manifests/render.
apiVersion: v1
kind: Secret
metadata:
  name: octavia-ingress-controller-credentials
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: octavia-ingress-controller
    app.kubernetes.io/instance: "octavia-ingress-controller"
stringData:
  credentials.yaml: |
    password: YOUR-PASSWORD
    project-id: YOUR-PROJECT-ID
    user-domain-name: Default
    username: YOUR-USERNAME
