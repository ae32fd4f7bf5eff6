# A public group, which leaves out its internal member
---
kind: Ingress
metadata:
  name: a
  namespace: default
  creationTimestamp: 2029-01-02T00:00:00Z
  annotations:
    octavia/group: "shop"
    octavia/internal: "false"
spec:
  rules:
    - host: a.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {to: web}}
---
kind: Ingress
metadata:
  name: b
  namespace: default
  creationTimestamp: 2029-01-03T00:00:00Z
  annotations:
    octavia/group: "shop"
spec:
  rules:
    - host: b.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {to: web}}
---
kind: Ingress
metadata:
  name: c
  namespace: default
  creationTimestamp: 2029-01-04T00:00:00Z
  annotations:
    octavia/group: "shop"
    octavia/internal: "false"
spec:
  rules:
    - host: c.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {to: web}}
# then the oldest leaves and an older, internal one joins, and the group stays public
#! delete a
---
kind: Ingress
metadata:
  name: elder
  namespace: default
  creationTimestamp: 2029-01-01T00:00:00Z
  annotations:
    octavia/group: "shop"
spec:
  rules:
    - host: e.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {to: web}}
