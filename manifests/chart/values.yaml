# The controller's configuration file, with any key that it takes. A change rolls the pods.
config:
  cluster-name: ""  # required: part of the name of every load balancer
  openstack: {}
  #   auth-url: http://iaas-ctrl:5000/v3
  #   region: RegionOne
  # resolver:
  #   hosts: {iaas-ctrl: 192.168.1.1}  # for names that the cluster's DNS does not know
  octavia:
    subnet-id: ""  # required: where load balancers get their address
  ingress:
    class: openstack
    # A second installation needs its own, and its own class.
    controller-name: octavia.ingress.kubernetes.io/controller
  http:
    listen: 0.0.0.0:10254

# Give one of the two. A change reaches the running pods.
credentials:
  # Keys of `config.openstack`, such as application-credential-id and -secret, for a new Secret.
  values: {}
  # A Secret of your own, with those keys as YAML under `credentials.yaml`.
  existingSecret: ""

# The PEM certificates of the cloud's private CA.
caBundle: ""

# The only image that the install uses.
image:
  registry: ""  # such as registry.example.com/mirror
  repository: octavia-ingress-controller
  tag: ""  # default: the chart's appVersion
  digest: ""  # wins over the tag
  pullPolicy: IfNotPresent
  pullSecrets: []

ingressClass:
  create: true
  default: false
  # Defaults for the class's Ingresses, such as octavia.ingress.kubernetes.io/internal: "false".
  annotations: {}

rbac:
  # Lets the controller write Services, which only `target-type: managed-node-port` needs.
  managedNodePorts: true

controller:
  replicas: 1  # more are standbys
  debug: false
  logFormat: text
  hostNetwork: false  # for clouds whose APIs only the nodes can reach
  env: []
  volumes: []
  volumeMounts: []
  resources:
    requests: {cpu: 10m, memory: 32Mi}
  podAnnotations: {}
  podLabels: {}
  priorityClassName: ""
  nodeSelector:
    kubernetes.io/os: linux
  affinity: {}  # default: replicas prefer different nodes
  tolerations:
    - {key: CriticalAddonsOnly, operator: Exists}
    - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
    - {key: node-role.kubernetes.io/master, operator: Exists, effect: NoSchedule}

# Answers 404 to requests that match no rule. Without it, Octavia answers 503.
defaultBackend:
  enabled: true
  replicas: 1
  resources:
    requests: {cpu: 5m, memory: 16Mi}
  podAnnotations: {}
  podLabels: {}
  priorityClassName: ""
  nodeSelector:
    kubernetes.io/os: linux
  affinity: {}
  tolerations: []

monitoring:
  podMonitor: false  # needs the Prometheus Operator
  alerts: false  # likewise: a PrometheusRule
  dashboard: false  # a ConfigMap for Grafana's sidecar
  labels: {}  # on all three, for the selectors that find them
