# Rendered from the chart by manifests/render.
apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata:
  name: "openstack"
  labels:
    app.kubernetes.io/name: octavia-ingress-controller
    app.kubernetes.io/instance: "octavia-ingress-controller"
spec:
  controller: "octavia.ingress.kubernetes.io/controller"
