# The oldest Ingress decides, and each other gets an event that names it
---
kind: Ingress
metadata:
  name: old
  creationTimestamp: 2029-01-01T00:00:00Z
  annotations:
    octavia/group: "shop"
    octavia/internal: "false"
    octavia/whitelist-source-range: "192.0.2.0/24"
    octavia/timeout-client-data: "1000"
spec:
  defaultBackend: {to: fallback}
  rules:
    - host: a.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {to: web}}
---
kind: Ingress
metadata:
  name: rival
  creationTimestamp: 2029-01-02T00:00:00Z
  annotations:
    octavia/group: "shop"
    octavia/internal: "false"
    octavia/whitelist-source-range: "192.0.2.0/25,192.0.2.128/25,10.0.0.0/8"
    octavia/timeout-client-data: "2000"
spec:
  defaultBackend: {to: other}
  rules:
    - host: a.example.com
      http:
        paths:
          - {path: /, pathType: ImplementationSpecific, backend: {to: other}}
          - {path: /api, pathType: Prefix, backend: {to: api}}
---
kind: Ingress
metadata:
  name: private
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
  name: narrow
  creationTimestamp: 2029-01-04T00:00:00Z
  annotations:
    octavia/group: "shop"
    octavia/internal: "false"
    octavia/whitelist-source-range: "192.0.2.0/25"
spec:
  rules:
    - host: c.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {to: web}}
---
kind: Ingress
metadata:
  name: typo
  creationTimestamp: 2029-01-05T00:00:00Z
  annotations:
    octavia/group: "shop"
    octavia/internal: "false"
    octavia/whitelist-source-range: "oops"
spec:
  rules:
    - host: d.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {to: web}}
# then the oldest moves away, and keeps its routes and its allow-list until it is gone
#! leaving old
#! delete private
#! delete narrow
#! delete typo
---
kind: Ingress
metadata:
  name: rival
  creationTimestamp: 2029-01-02T00:00:00Z
  annotations:
    octavia/group: "shop"
    octavia/internal: "false"
    octavia/whitelist-source-range: "192.0.2.0/25"
    octavia/timeout-client-data: "2000"
spec:
  rules:
    - host: a.example.com
      http:
        paths:
          - {path: /, pathType: ImplementationSpecific, backend: {to: other}}
---
kind: Ingress
metadata:
  name: old
  creationTimestamp: 2029-01-01T00:00:00Z
  annotations:
    octavia/group: "Not valid"
    octavia/internal: "false"
    octavia/whitelist-source-range: "192.0.2.0/24"
spec:
  rules:
    - host: a.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {to: web}}
