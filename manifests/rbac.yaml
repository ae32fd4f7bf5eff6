# Rendered from the chart by manifests/render.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: octavia-ingress-controller
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: octavia-ingress-controller
    app.kubernetes.io/instance: "octavia-ingress-controller"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: octavia-ingress-controller
  labels:
    app.kubernetes.io/name: octavia-ingress-controller
    app.kubernetes.io/instance: "octavia-ingress-controller"
rules:
  - apiGroups: [networking.k8s.io, extensions]
    resources: [ingresses]
    verbs: [get, list, watch, patch]
  - apiGroups: [networking.k8s.io, extensions]
    resources: [ingresses/status]
    verbs: [patch]
  - apiGroups: [networking.k8s.io]
    resources: [ingressclasses]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [nodes, services, secrets, endpoints]
    verbs: [list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  # Its UID is the default cluster-id.
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [kube-system]
    verbs: [get]
  # Only for `target-type: managed-node-port`.
  - apiGroups: [""]
    resources: [services]
    verbs: [create, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: octavia-ingress-controller
  labels:
    app.kubernetes.io/name: octavia-ingress-controller
    app.kubernetes.io/instance: "octavia-ingress-controller"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: octavia-ingress-controller
subjects:
  - kind: ServiceAccount
    name: octavia-ingress-controller
    namespace: "kube-system"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: octavia-ingress-controller
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: octavia-ingress-controller
    app.kubernetes.io/instance: "octavia-ingress-controller"
rules:
  # By name, because kube-system also holds the control plane's Leases. It ends in ingress.class.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [octavia-ingress-controller-openstack]
    verbs: [get, update]
  # RBAC cannot limit a create by name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: octavia-ingress-controller
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: octavia-ingress-controller
    app.kubernetes.io/instance: "octavia-ingress-controller"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: octavia-ingress-controller
subjects:
  - kind: ServiceAccount
    name: octavia-ingress-controller
    namespace: "kube-system"
