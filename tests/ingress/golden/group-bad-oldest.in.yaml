# An oldest member whose exposure cannot be read harms only itself
---
kind: Ingress
metadata:
  name: bad
  creationTimestamp: 2029-01-01T00:00:00Z
  annotations:
    octavia/group: "shop"
    octavia/internal: "flase"
    octavia/whitelist-source-range: "oops"
spec:
  rules:
    - host: a.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {to: web}}
---
kind: Ingress
metadata:
  name: good
  creationTimestamp: 2029-01-02T00:00:00Z
  annotations:
    octavia/group: "shop"
    octavia/internal: "false"
    octavia/whitelist-source-range: "192.0.2.0/24"
spec:
  rules:
    - host: b.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {to: web}}
# then the member that serves makes such typos, and all stays as it is
#! delete bad
---
kind: Ingress
metadata:
  name: good
  creationTimestamp: 2029-01-02T00:00:00Z
  annotations:
    octavia/group: "shop"
    octavia/internal: "flase"
    octavia/whitelist-source-range: "oops"
spec:
  rules:
    - host: b.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {to: web}}
---
kind: Ingress
metadata:
  name: new
  creationTimestamp: 2029-01-03T00:00:00Z
  annotations:
    octavia/group: "shop"
    octavia/internal: "false"
spec:
  rules:
    - host: c.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {to: web}}
