# An oldest member that its class leaves out decides nothing
---
kind: IngressClass
metadata:
  name: public
  annotations:
    octavia/group: "all"
    octavia/internal: "false"
spec: {controller: octavia/controller}
---
kind: Ingress
metadata:
  name: web
  namespace: blue
  creationTimestamp: 2029-01-01T00:00:00Z
  annotations:
    octavia/internal: "true"
    octavia/whitelist-source-range: "10.0.0.0/8"
spec:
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
  rules:
    - host: b.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {to: web}}
