# Reaches the parts of the chart that the defaults leave out.
config:
  ingress: {class: public, controller-name: example.com/public}
  http: {listen: "[::]:10255"}
caBundle: |
  -----BEGIN CERTIFICATE-----
  -----END CERTIFICATE-----
image:
  pullSecrets: [mirror]
ingressClass:
  default: true
  annotations: {octavia.ingress.kubernetes.io/internal: "false"}
rbac: {managedNodePorts: false}
controller:
  replicas: 2
  hostNetwork: true
  env: [{name: NO_PROXY, value: iaas-ctrl}]
  volumes: [{name: extra, secret: {secretName: extra}}]
  volumeMounts: [{name: extra, mountPath: /extra}]
  podAnnotations: {team: network}
  podLabels: {team: network}
  priorityClassName: system-cluster-critical
defaultBackend:
  podAnnotations: {team: network}
  podLabels: {team: network}
  tolerations: [{operator: Exists}]
  affinity: {podAntiAffinity: {}}
monitoring:
  podMonitor: true
  alerts: true
  dashboard: true
  labels: {release: prometheus}
