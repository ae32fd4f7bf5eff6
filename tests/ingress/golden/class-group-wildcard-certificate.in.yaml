# Namespaces may share a wildcard certificate, but nobody else gets its names
#! secret blue/tls *.example.com
#! secret green/tls copies blue/tls
---
kind: IngressClass
metadata:
  name: openstack
  annotations:
    octavia/group: "edge"
spec: {controller: octavia.ingress.kubernetes.io/controller}
---
kind: Ingress
metadata:
  name: web
  namespace: blue
  creationTimestamp: 2029-01-01T00:00:00Z
spec:
  tls:
    - {secretName: tls, hosts: [a.example.com]}
  rules:
    - host: a.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {to: web}}
---
kind: Ingress
metadata:
  name: web
  namespace: green
  creationTimestamp: 2029-01-02T00:00:00Z
spec:
  tls:
    - {secretName: tls, hosts: [b.example.com]}
  rules:
    - host: b.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {to: web}}
---
kind: Ingress
metadata:
  name: web
  namespace: red
  creationTimestamp: 2029-01-03T00:00:00Z
spec:
  rules:
    - host: c.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {to: web}}
