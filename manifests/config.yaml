# Rendered from the chart by manifests/render.
cluster-name: my-cluster
http:
  listen: 0.0.0.0:10254
ingress:
  class: openstack
  controller-name: octavia.ingress.kubernetes.io/controller
  default-backend-service: kube-system/octavia-default-backend:80
octavia:
  subnet-id: YOUR-SUBNET-ID
openstack:
  auth-url: http://iaas-ctrl:5000/v3
  credentials-file: /etc/octavia-ingress/credentials/credentials.yaml
  region: RegionOne
resolver:
  hosts:
    iaas-ctrl: 192.168.1.1
